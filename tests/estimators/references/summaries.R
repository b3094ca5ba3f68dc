# Writes summaries.json, with R 4 and sandwich. Run it with Rscript from the root of the repository.
# The tables are stored beside the results, since Python can't repeat R's random numbers.
set.seed(1)
n <- 120
table <- data.frame(
  x = round(rnorm(n), 2), g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE),
  shift = round(runif(n, -0.5, 0.5), 2), w = sample(1:3, n, TRUE), total = sample(8:30, n, TRUE),
  site = rep(1:40, 3))
table$h[table$g == "a"] <- "u"  # This leaves a cell empty.
score <- with(table, 0.6 * x + 0.5 * (g == "b") - 0.4 * (h == "v") + shift)
table$y <- rbinom(n, 1, plogis(score))
table$hits <- rbinom(n, table$total, plogis(score + rnorm(n, 0, 0.7)))

fit <- function(formula, family = binomial(), rows = table, ...) {
  arguments <- list(formula, family, rows, control = list(epsilon = 1e-8), ...)
  first <- do.call(glm, arguments)
  # A smaller `epsilon` would also hide the redundant columns from glm, so it is run again instead.
  for (i in 1:30) {
    first <- do.call(glm, c(arguments, list(start = replace(coef(first), is.na(coef(first)), 0))))
  }
  first
}
errors <- function(model, covariance) unname(sqrt(diag(covariance))[names(coef(model))])

empty <- fit(y ~ x + g * h)
clustered <- sandwich::vcovCL(empty, table$site, type = "HC1")
empty_cell <- list(
  coef = unname(coef(empty)), std_err = errors(empty, vcov(empty)),
  robust = errors(empty, sandwich::sandwich(empty)), clustered = errors(empty, clustered),
  aic = AIC(empty), bic = BIC(empty), residual_df = empty$df.residual,
  lr_df = empty$df.null - empty$df.residual, score = unname(predict(empty)),
  score_std_err = unname(predict(empty, se.fit = TRUE)$se.fit))

diagnostics <- function(model) list(
  probability = unname(fitted(model)), pearson_residual = unname(residuals(model, "pearson")),
  deviance_residual = unname(residuals(model)), leverage = unname(hatvalues(model)),
  cooks_distance = unname(cooks.distance(model)))
counts <- cbind(hits, total - hits) ~ x + g * h + offset(shift)

quasi <- function(model) {
  pearson <- sum(residuals(model, "pearson")^2)
  list(dispersion = summary(model)$dispersion, table = unname(coef(summary(model))),
       p_value = pchisq(pearson, model$df.residual, lower.tail = FALSE))
}

jsonlite::write_json(list(
  table = as.list(table), empty_cell = empty_cell,
  diagnostics = list(
    plain = diagnostics(fit(y ~ x + g)),
    probit = diagnostics(fit(y ~ x + g, binomial("probit"), weights = table$w)),
    cloglog = diagnostics(fit(counts, binomial("cloglog"), weights = table$w))),
  quasi = list(
    plain = quasi(fit(counts, quasibinomial())),
    copies = quasi(fit(counts, quasibinomial(), table[rep(1:n, table$w), ])))
), "tests/estimators/references/summaries.json", digits = 10, auto_unbox = TRUE, na = "null")
