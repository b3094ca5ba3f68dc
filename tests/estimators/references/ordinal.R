# Writes ordinal.json: a made-up table, and what MASS::polr and car::Anova make of it.
# Run it in this folder, with `Rscript ordinal.R`.
library(MASS)
set.seed(1)
n <- 160
rows <- data.frame(
  x = round(rnorm(n), 2), z = round(runif(n, 20, 70)), g = sample(c("a", "b", "c"), n, TRUE),
  w = sample(1:4, n, TRUE), o = round(rnorm(n, 0, 0.3), 2)
)
latent <- with(rows, x * (0.6 + 0.5 * (g == "b")) + 0.02 * z - (g == "c") + o + rlogis(n))
rows$y <- cut(latent, c(-Inf, -0.5, 0.7, 2, Inf), c("none", "mild", "bad", "severe"))
tight <- list(reltol = 1e-16, maxit = 10000)

describe <- function(method, weighted) {
  weights <- if (weighted) rows$w else rep(1, n)
  # polr's Hessian comes from differences of the gradient, so they are taken over short steps.
  fitted <- function(terms, size = NULL) {
    model <- reformulate(c(terms, if (weighted) "offset(o)"), "y")
    control <- c(tight, if (!is.null(size)) list(ndeps = rep(1e-6, size)))
    arguments <- list(model, rows, weights, method = method, control = control, Hess = TRUE)
    do.call(polr, arguments)
  }
  fit <- fitted("x * g + z", 9)
  # car::Anova refits with the logit link and no offset, so the pairs of fits are written out.
  smaller <- c(x = "g + z", g = "x + z", z = "x * g", "x:g" = "x + g + z")
  larger <- c("x + g + z", "x + g + z", "x * g + z", "x * g + z")
  tests <- mapply(function(a, b) unlist(anova(fitted(a), fitted(b))[2, 5:6]), smaller, larger)
  if (method == "logistic" && !weighted) stopifnot(abs(car::Anova(fit)[[1]] - tests[2, ]) < 1e-6)
  list(
    coef = as.list(c(coef(fit), fit$zeta)), std_err = sqrt(diag(vcov(fit))),
    deviance = deviance(fit), aic = AIC(fit), probabilities = unname(fit$fitted.values[1:5, ]),
    null_deviance = deviance(fitted("1")),
    terms = names(smaller), statistic = unname(tests[2, ]), df = unname(tests[1, ]),
    profiles = unname(suppressMessages(confint(fit)))
  )
}
fits <- list(logit = describe("logistic", FALSE), probit = describe("probit", FALSE),
             cloglog = describe("cloglog", FALSE), weighted = describe("logistic", TRUE))
jsonlite::write_json(list(rows = rows, fits = fits), "ordinal.json",
                     dataframe = "columns", digits = 12, auto_unbox = TRUE)
