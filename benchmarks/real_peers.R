# CPU seconds of warm point estimates, one on each line. Arguments: a CSV file of jobs, and a cap.
suppressMessages({library(glmmTMB); library(mgcv); library(splines)})
given <- commandArgs(trailingOnly = TRUE)
jobs <- read.csv(given[1])
seconds <- function(call, d) {
  setTimeLimit(cpu = as.numeric(given[2]), transient = TRUE)
  on.exit(setTimeLimit())
  fit <- function() suppressMessages(suppressWarnings(eval(str2lang(call), list(d = d))))
  sum(system.time(fit(), gcFirst = FALSE)[1:2])
}
invisible(seconds("glmmTMB(dist ~ speed, d)", cars) + seconds("gam(dist ~ s(speed), data = d)", cars))
for (k in seq_len(nrow(jobs))) {
  d <- read.csv(jobs$path[k], stringsAsFactors = TRUE, na.strings = "")
  failed <- function(e) {
    message(jobs$call[k], ": ", conditionMessage(e))
    if (grepl("time limit", conditionMessage(e))) as.numeric(given[2]) else NA
  }
  first <- tryCatch(seconds(jobs$call[k], d), error = failed)
  if (isTRUE(first < 0.5)) first <- median(c(first, replicate(2, seconds(jobs$call[k], d))))
  cat(first, "\n")
}
