"""Other names, from R, NumPy, pandas and patsy, for what a formula can say."""

FUNCTIONS = {
    "where": "ifelse",
    "if_else": "ifelse",
    **dict.fromkeys(("maximum", "fmax"), "pmax"),
    **dict.fromkeys(("minimum", "fmin"), "pmin"),
    **dict.fromkeys(("absolute", "fabs"), "abs"),
    **dict.fromkeys(("around", "rint"), "round"),
    **dict.fromkeys(("as.double", "float", "float64"), "as.numeric"),
    **dict.fromkeys(("as.character", "droplevels", "pd.Categorical"), "factor"),
    **dict.fromkeys(("ordered", "as.ordered"), "C"),
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "int": "as.integer",
    "ceil": "ceiling",
    "logit": "qlogis",
    "expit": "plogis",
    "std": "sd",
    "standardize": "scale",
    "pd.cut": "cut",
    "pd.qcut": "qcut",
}
# Functions of two arguments that an operator stands for.
OPERATORS = {
    **dict.fromkeys(("power", "pow", "float_power"), "^"),
    **dict.fromkeys(("divide", "true_divide"), "/"),
    **dict.fromkeys(("mod", "remainder"), "%%"),
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "floor_divide": "%/%",
    "logical_and": "&",
    "logical_or": "|",
    "isin": "%in%",
}
# Called as x.mean(), on a column.
METHODS = (
    *("mean", "median", "std", "var", "min", "max", "sum", "quantile"),
    *("abs", "round", "clip", "pow", "isin"),
)
KEYWORDS = {
    "round": {"decimals": "digits"},
    "clip": {"a_min": "lower", "a_max": "upper", "min": "lower", "max": "upper"},
    "cut": {"bins": "breaks", "include_lowest": "include.lowest"},
    "quantile": {"q": "probs"},
    "scale": {"rescale": "scale"},
    "factor": {"categories": "levels"},
    "C": {"contrast": "contr", "contrasts": "contr"},
}
# Where a spelling's own library has another default than R.
DEFAULTS: dict[str, dict[str, float | str]] = {
    **{name: {"ddof": 0.0} for name in ("np.std", "np.var", "standardize")},
    **{name: {"contr": "Poly"} for name in ("ordered", "as.ordered")},
}
CONTRASTS = {
    **{
        spelling: name
        for name in ("Treatment", "Sum", "Helmert", "Poly", "Diff")
        for spelling in (name, name.lower(), f"contr.{name.lower()}")
    },
    "contr.sdif": "Diff",
}
# After their first argument these take only fixed options, so there T and F are not columns.
WITH_FLAGS = (
    "scale",
    "poly",
    "cut",
    "mean",
    "median",
    "sd",
    "var",
    "min",
    "max",
    "sum",
    "quantile",
)
