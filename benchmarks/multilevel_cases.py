"""The real models that multilevel.py times, in formulas that gdpar and R both read."""

import json
from pathlib import Path

ORACLE = json.loads((Path(__file__).parents[1] / "tests/data/multilevel.json").read_text("utf-8"))


def listed(*models):
    return {
        name: dict(zip(("data", "family", "formula"), own, strict=True)) for name, *own in models
    }


# Binary outcomes with few rows for each level, on which the quadrature was tuned.
SPARSE = listed(
    ("PSID7682", "AER::PSID7682", "binomial", "married ~ experience + education + (1 | id)"),
    ("ohio", "geepack::ohio", "binomial", "resp ~ age + smoke + (1 + age | id)"),
    ("respiratory", "HSAUR::respiratory", "binomial",
     "status ~ treatment + month + (1 + month | subject)"),
    ("Males", "plm::Males", "binomial", "union ~ exper + school + (1 + exper | nr)"),
    ("guPrenat", "mlmRev::guPrenat", "binomial", "prenat ~ childAge + indig + (1 | cluster/mom)"),
)  # fmt: skip
# No default of the samplers was chosen on these.
FRESH = listed(
    ("wagepan", "wooldridge::wagepan", "gaussian",
     "lwage ~ educ + exper + union + (1 + exper | nr)"),
    ("ergoStool", "nlme::ergoStool", "gaussian", "effort ~ Type + (1 | Subject)"),
    ("Chem97", "mlmRev::Chem97", "gaussian", "score ~ gcsecnt + (1 | lea/school)"),
    ("Exam", "mlmRev::Exam", "gaussian", "normexam ~ standLRT + sex + (1 + standLRT | school)"),
    ("dietox", "geepack::dietox", "gaussian", "Weight ~ Time + Cu + (1 + Time | Pig)"),
    ("Blackmore", "carData::Blackmore", "gaussian", "exercise ~ age * group + (1 + age | subject)"),
    ("cake", "lme4::cake", "gaussian", "angle ~ recipe + temp + (1 | recipe:replicate)"),
    ("pbcseq", "survival::pbcseq", "binomial",
     "hepato ~ age + I(day / 1000) + (1 + I(day / 1000) | id)"),
    ("schizophrenia2", "HSAUR::schizophrenia2", "binomial",
     "disorder ~ month + onset + (1 | subject)"),
    ("rwm5yr", "COUNT::rwm5yr", "binomial", "outwork ~ age + female + (1 | id)"),
    ("LaborSupply", "plm::LaborSupply", "binomial", "disab ~ age + kids + (1 | id) + (1 | year)"),
    ("cgd", "survival::cgd", "binomial", "status ~ treat + age + (1 | center/id)"),
    ("Arrests", "carData::Arrests", "binomial", "released ~ colour + checks + (1 | year)"),
    ("Fatalities", "AER::Fatalities", "poisson",
     "fatal ~ beertax + log(pop) + (1 + beertax | state) + (1 | year)"),
    ("countymurders", "wooldridge::countymurders", "poisson",
     "murders ~ log(popul) + (1 | statefips/countyid)"),
    ("medpar", "COUNT::medpar", "nbinom2", "los ~ hmo + died + (1 + died | provnum)"),
)  # fmt: skip
# Mostly small data with slopes. The screen of the independence sampler was tuned on most of them.
TEXTBOOK = listed(
    ("bdf", "nlme::bdf", "gaussian",
     "langPOST ~ IQ.verb + ses + sex + (1 + IQ.verb + ses | schoolNR)"),
    ("Orthodont", "nlme::Orthodont", "gaussian", "distance ~ age + Sex + (age | Subject)"),
    ("Oxboys", "nlme::Oxboys", "gaussian", "height ~ age + I(age^2) + (age + I(age^2) | Subject)"),
    ("Machines", "nlme::Machines", "gaussian", "score ~ Machine + (0 + Machine | Worker)"),
    ("RatPup", "nlme::RatPupWeight", "gaussian", "weight ~ sex + Lsize + Treatment + (1 | Litter)"),
    ("Oxide", "nlme::Oxide", "gaussian", "Thickness ~ 1 + (1 | Lot/Wafer)"),
    ("Wafer", "nlme::Wafer", "gaussian",
     "current ~ voltage + I(voltage^2) + (voltage | Wafer/Site)"),
    ("IGF", "nlme::IGF", "gaussian", "conc ~ age + (age | Lot)"),
    ("Assay", "nlme::Assay", "gaussian",
     "logDens ~ sample + dilut + (1 | Block) + (1 | Block:sample) + (1 | Block:dilut)"),
    ("Dialyzer", "nlme::Dialyzer", "gaussian",
     "rate ~ pressure + I(pressure^2) + QB + (pressure + I(pressure^2) | Subject)"),
    ("Early", "mlmRev::Early", "gaussian", "cog ~ age * trt + (age | id)"),
    ("ScotsSec", "mlmRev::ScotsSec", "gaussian",
     "attain ~ verbal + sex + (verbal | primary) + (1 | second)"),
    ("Cigar", "plm::Cigar", "gaussian", "sales ~ price + (price | state) + (1 | year)"),
    ("EmplUK", "plm::EmplUK", "gaussian", "emp ~ wage + capital + (1 | sector/firm) + (1 | year)"),
    ("coop", "MASS::coop", "gaussian", "Conc ~ 1 + (1 | Spc) + (1 | Lab/Bat) + (1 | Spc:Lab)"),
    ("Star", "Ecdat::Star", "gaussian", "tmathssk ~ classk + freelunk + (classk | schidkn)"),
    ("autism", "HLMdiag::autism", "gaussian",
     "vsae ~ age2 + I(age2^2) + sicdegp + (0 + age2 + I(age2^2) | childid)"),
    ("radon", "HLMdiag::radon", "gaussian", "log.radon ~ basement + uranium + (basement | county)"),
    ("wages", "HLMdiag::wages", "gaussian", "lnw ~ exper + hgc + (exper | id)"),
    ("Wong", "carData::Wong", "gaussian", "piq ~ log(days) + sqrt(duration) + (log(days) | id)"),
    ("science", "DAAG::science", "gaussian", "like ~ sex + PrivPub + (1 | school/class)"),
    ("Socatt", "mlmRev::Socatt", "binomial",
     "I(numpos > 5) ~ gender + religion + (1 | district/respond)"),
    ("koch", "geepack::koch", "binomial", "I(y > 1) ~ trt + day + (day | id)"),
    ("Benefits", "Ecdat::Benefits", "binomial",
     'I(ui == "yes") ~ rr + age + married + (1 + married | state) + (1 | yrdispl)'),
    ("Train", "Ecdat::Train", "binomial",
     'I(choice == "choice1") ~ I((price1 - price2) / 1000) + I((time1 - time2) / 60)'
     " + (0 + I((price1 - price2) / 1000) + I((time1 - time2) / 60) | id)"),
    ("Catsup", "Ecdat::Catsup", "binomial",
     'I(choice == "heinz32") ~ price.heinz32 + disp.heinz32 + (price.heinz32 | id)'),
    ("Catsup3", "Ecdat::Catsup", "binomial",
     'I(choice == "heinz32") ~ price.heinz32 + disp.heinz32'
     " + (price.heinz32 + disp.heinz32 | id)"),
    ("soup", "ordinal::soup", "binomial", "I(SURENESS > 3) ~ PROD + DAY + (PROD | RESP)"),
    ("soup3", "ordinal::soup", "binomial",
     "I(SURENESS > 3) ~ PROD + DAY + (PROD + DAY | RESP) + (1 | PRODID)"),
    ("arthritis", "multgee::arthritis", "binomial", "I(y > 3) ~ trt + time + baseline + (1 | id)"),
    ("Mpls", "carData::MplsStops", "binomial",
     'I(personSearch == "YES") ~ problem + (problem | neighborhood)'),
    ("TV16", "stevedata::TV16", "binomial",
     "votetrump ~ female + collegeed"
     " + (1 | state) + (1 | racef) + (1 | famincr) + (1 | state:racef)"),
    ("covid", "medicaldata::covid_testing", "binomial",
     'I(result == "positive") ~ age + gender + (1 | clinic_name) + (1 | pan_day)'),
    ("Traffic", "MASS::Traffic", "poisson", "y ~ limit + (1 | day) + (1 | rownames)"),
    ("epilepsy", "HSAUR::epilepsy", "poisson",
     "seizure.rate ~ treatment + log(base) + period + (period | subject)"),
    ("VietNam", "Ecdat::VietNamI", "nbinom2",
     "pharvis ~ lnhhexp + illness + insurance + (illness | commune)"),
    ("VietNamP", "Ecdat::VietNamI", "poisson",
     "pharvis ~ lnhhexp + illness + insurance + (1 + illness + insurance | commune)"),
    ("dja", "aod::dja", "poisson", "y ~ group + offset(log(trisk)) + (1 | village/herd)"),
    ("salmonella", "aod::salmonella", "poisson", "y ~ log(dose + 10) + (1 | rownames)"),
)  # fmt: skip
MODELS = {"oracle": ORACLE["models"], "sparse": SPARSE, "textbook": TEXTBOOK, "fresh": FRESH}
