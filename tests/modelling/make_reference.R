# Writes patients.csv (generated) and reference.json. Run in this folder: Rscript make_reference.R
# Needs rms, glmnet, brglm2 and jsonlite (Debian), and pmsampsize (CRAN or conda-forge).
suppressMessages({library(rms); library(glmnet); library(brglm2); library(jsonlite); library(pmsampsize)})
set.seed(7)
n <- 500
d <- data.frame(
  age = round(rnorm(n, 62, 13), 1), pressure = round(rnorm(n, 130, 25)), marker = round(rlnorm(n, 2, 1), 1),
  noise = round(rnorm(n), 2), smoker = rbinom(n, 1, 0.3),
  ward = factor(sample(c("A", "B", "C"), n, TRUE, c(0.5, 0.3, 0.2))))
d$event <- rbinom(n, 1, with(d, plogis(-1.5 + 0.04 * (age - 62) + 0.001 * (age - 62)^2 + 0.6 * smoker -
  0.03 * (pmin(pressure, 120) - 115) + 0.5 * (log1p(marker) - 2) + 0.5 * (ward == "C"))))
d$rare <- as.integer(d$event == 0 & runif(n) < 0.04)  # never with an event, so it separates
write.csv(d, "patients.csv", row.names = FALSE, quote = FALSE)

plain <- event ~ age + pmin(pressure, 120) + log1p(marker) + noise + smoker + ward
tight <- glm.control(epsilon = 1e-14, maxit = 100)
wald <- function(fit) list(estimate = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))))

x <- model.matrix(plain, d)[, -1]
shrunk <- function(alpha, lambdas) lapply(lambdas, function(lambda) list(lambda = lambda,
  estimate = as.numeric(coef(glmnet(x, d$event, "binomial", alpha = alpha, lambda = lambda, thresh = 1e-16)))))
tuned <- function(alpha) {
  grid <- exp(seq(log(1), log(1e-4), length.out = 80))
  curves <- replicate(20, cv.glmnet(x, d$event, family = "binomial", alpha = alpha, lambda = grid)$cvm)
  list(lambda = grid, deviance = rowMeans(curves))
}

fit <- lrm(plain, d, x = TRUE, y = TRUE)
checked <- rms::validate(fit, B = 4000)
corrected <- function(row) unname(checked[row, c("index.orig", "index.corrected")])

size <- function(...) {
  capture.output(found <- pmsampsize(type = "b", ...))
  list(given = list(...), rows = unname(found$results_table[1:3, "Samp_size"]))
}

packages <- c("rms", "glmnet", "brglm2", "pmsampsize")
write_json(list(
  made_with = c(R.version.string, paste(packages, sapply(packages, function(p) format(packageVersion(p))))),
  glm = wald(glm(plain, binomial, d, control = tight)),
  interactions = wald(glm(event ~ age + smoker + ward + age:ward + smoker:ward, binomial, d, control = tight)),
  splines = unname(coef(lrm(event ~ rcs(age, c(42, 57, 67, 83)) * smoker + rcs(log(marker), log(c(2, 7, 25))),
                            d, eps = 1e-10))),
  age_knots = lapply(3:7, function(k) rcspline.eval(d$age, nk = k, knots.only = TRUE)),
  firth = wald(glm(update(plain, . ~ . + rare), binomial, d, method = "brglmFit", type = "AS_mean",
                   epsilon = 1e-12, maxit = 500)),
  ridge = shrunk(0, c(0.3, 0.02)), lasso = shrunk(1, c(0.05, 0.02, 0.002)),
  tuned = list(ridge = tuned(0), lasso = tuned(1)),
  validate = list(slope = corrected("Slope"), auc = corrected("Dxy") / 2 + 0.5, brier = corrected("B")),
  pmsampsize = list(
    size(csrsquared = 0.288, parameters = 24, prevalence = 0.174),
    size(csrsquared = 0.05, parameters = 10, prevalence = 0.04),
    size(csrsquared = 0.5, parameters = 30, prevalence = 0.5, shrinkage = 0.8),
    size(csrsquared = 0.004, parameters = 3, prevalence = 0.002, shrinkage = 0.95),
    size(nagrsquared = 0.15, parameters = 12, prevalence = 0.1),
    size(cstatistic = 0.8, parameters = 10, prevalence = 0.04),
    size(cstatistic = 0.89, parameters = 24, prevalence = 0.174),
    size(cstatistic = 0.7, parameters = 8, prevalence = 0.3))
), "reference.json", auto_unbox = TRUE, digits = 10)
