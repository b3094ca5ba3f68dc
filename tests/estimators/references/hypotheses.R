# Writes hypotheses.json, with car, multcomp, nnet and sandwich. Run it with Rscript from the root
# of the repository. The table has no random numbers, so test_hypotheses.py can make the same one.
suppressMessages(for (p in c("car", "multcomp", "sandwich", "splines")) library(p, character.only = TRUE))

i <- 1:240
u <- function(k) (i^2 * sqrt(k)) %% 1
d <- data.frame(x = 4 * u(2) - 2, z = 50 + 20 * u(3), o = u(5) - 0.5, w = 1 + i %% 3, n = 2 + i %% 5,
                g = letters[1 + floor(3 * u(7))], h = c("u", "v")[1 + floor(2 * u(11))], id = i %% 40)
score <- 0.7 * d$x + 0.03 * (d$z - 60) + 0.8 * (d$g == "c") - 0.6 * d$x * (d$h == "v")
d$y <- as.numeric(score + qlogis(u(13)) > 0)
d$k <- floor((d$n + 1) * plogis(score + qlogis(u(17))))
d$m <- c("p", "q", "r")[1 + (score + qlogis(u(19)) > -0.5) + (score + qlogis(u(23)) > 1)]
d$e <- ifelse(d$g == "a", "u", d$h)  # Level a of g has only one level of e.
d$twice <- 2 * d$x

exact <- glm.control(1e-15, 500)
fits <- list(
  interactions = glm(y ~ g * h * x + z, binomial, d, control = exact),
  spline = glm(y ~ bs(x, df = 4) * h + g, binomial, d, control = exact),
  weighted = glm(y ~ x * h + g, binomial, d, weights = w, offset = o, control = exact),
  trials = glm(cbind(k, n - k) ~ x * h + g, binomial, d, control = exact),
  quasi = glm(cbind(k, n - k) ~ x * h + g, quasibinomial, d, control = exact),
  probit = glm(y ~ x * h + g, binomial("probit"), d, control = exact),
  cloglog = glm(y ~ x * h + g, binomial("cloglog"), d, control = exact),
  no_intercept = glm(y ~ 0 + g + x * z, binomial, d, control = exact),
  empty_cell = glm(y ~ g * e + x, binomial, d, control = glm.control(1e-11, 500)),
  redundant = glm(y ~ x + twice + g, binomial, d, control = glm.control(1e-11, 500))
)
# The covariance uses the weights from before the last step, so one more step makes it exact.
fits <- lapply(fits, function(fit) do.call(update, list(fit, etastart = fit$linear.predictors)))
columns <- function(table, at) lapply(split(unname(as.matrix(table))[, at], rownames(table)), c)
wald <- function(fit, ...) columns(suppressMessages(Anova(fit, test.statistic = "Wald", ...))[c("Chisq", "Df", "Pr(>Chisq)")], 1:3)
case <- function(fit) list(
  lr = columns(suppressMessages(Anova(fit)), 1:3), wald = wald(fit, singular.ok = TRUE, vcov. = vcov(fit, complete = FALSE)),
  # Small steps make the spline through the profile more accurate than it is by default.
  profile = if (!anyNA(coef(fit))) unname(confint(profile(fit, del = 0.1, maxsteps = 60)))
)
found <- lapply(fits, case)

plain <- glm(y ~ x * h + g, binomial, d, control = exact)
found$robust <- list(wald = wald(plain, vcov. = vcovHC(plain, "HC0")))
found$clustered <- list(wald = wald(plain, vcov. = vcovCL(plain, ~id, type = "HC1")))
several <- nnet::multinom(m ~ x * h + g, d, reltol = 1e-16, maxit = 2000, trace = FALSE)
found$multinomial <- list(lr = columns(Anova(several), 1:3))

tests <- glht(plain, c("gc - gb = 0", "0.5 * gb + 0.5 * gc - 2 * x = 0", "x + x:hv = 1"))
single <- summary(tests, test = adjusted("none"))$test
found$contrast <- unname(cbind(single$coefficients, single$sigma, single$tstat, single$pvalues,
                               confint(tests, calpha = univariate_calpha())$confint[, 2:3]))
nested <- list(update(plain, . ~ x), plain, fits$spline)
steps <- do.call(anova, c(nested, test = "Chisq"))
found$comparison <- unname(cbind(steps[[2]], sapply(nested, AIC), sapply(nested, BIC), steps[[4]], steps[[3]], steps[[5]]))
lines <- sprintf(' "%s": %s', names(found), sapply(found, jsonlite::toJSON, digits = I(10), na = "null", null = "null"))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/estimators/references/hypotheses.json")
