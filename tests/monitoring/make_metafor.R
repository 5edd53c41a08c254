# Writes metafor.json. Run from this folder: Rscript make_metafor.R
suppressMessages({library(metafor); library(jsonlite)})
set.seed(11)
case <- function(sites, tau, smallest, largest, level = 0.95) {
  se <- round(exp(runif(sites, log(smallest), log(largest))), 4)
  estimates <- round(rnorm(sites, 0.3, sqrt(tau^2 + se^2)), 4)
  fit <- rma(estimates, sei = se, method = "REML", test = "knha", level = 100 * level,
             control = list(threshold = 1e-12, maxiter = 10000, stepadj = 0.5))
  band <- predict(fit)
  list(estimates = estimates, se = se, level = level,
       expected = c(band$pred, band$ci.lb, band$ci.ub, band$pi.lb, band$pi.ub, fit$tau2, fit$I2 / 100))
}
cases <- list(
  two_sites = case(2, 0.5, 0.1, 0.2), alike = case(8, 0, 0.1, 0.4), different = case(12, 0.4, 0.05, 0.3),
  uneven = case(20, 0.1, 0.005, 3), level_90 = case(5, 0.3, 0.1, 0.2, 0.9)
)
versions <- paste(R.version.string, "| metafor", packageVersion("metafor"))
write_json(list(made_with = versions, cases = cases), "metafor.json", auto_unbox = TRUE, digits = 10, pretty = TRUE)
