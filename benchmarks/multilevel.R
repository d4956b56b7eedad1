# CPU seconds of a warm point estimate. Arguments: a CSV file, a formula, a family and a cap.
suppressMessages({library(lme4); library(glmmTMB)})
given <- commandArgs(trailingOnly = TRUE)
data <- read.csv(given[1], stringsAsFactors = TRUE)
formula <- as.formula(given[2])
family <- given[3]
fits <- list(
  lme4 = function() switch(family,
    gaussian = lmer(formula, data),
    nbinom2 = glmer.nb(formula, data),
    glmer(formula, data, family = family)
  ),
  glmmTMB = function() glmmTMB(formula, data, family = get(family))
)
seconds <- function(fit) {
  setTimeLimit(cpu = as.numeric(given[4]), transient = TRUE)
  sum(system.time(suppressMessages(suppressWarnings(fit())))[1:2])
}
for (name in given[-(1:4)]) {
  first <- tryCatch(seconds(fits[[name]]), error = function(e) NA)
  later <- if (isTRUE(first < 2)) median(replicate(3, seconds(fits[[name]]))) else first
  cat(name, later, "\n")
}
