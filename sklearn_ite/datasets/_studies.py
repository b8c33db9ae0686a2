"""Real studies, with frames of pre-treatment covariates."""

from numbers import Real
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state, check_scalar

from .._typing import Seed
from ._files import CAUSALLIB_URL, DirectoryPath, check_choice, fetch_file

HillstromArm = Literal["womens", "mens", "either", "all"]
HillstromOutcome = Literal["visit", "conversion", "spend"]
LalondeControlGroup = Literal["trial", "psid", "cps"]

_HILLSTROM_URL = "http://www.minethatdata.com/"
_HILLSTROM_FILE = (
    "Kevin_Hillstrom_MineThatData_E-MailAnalytics_DataMiningChallenge_2008.03.20.csv"
)
_HILLSTROM_SHA256 = "0e5893329d8b93cefecc571777672028290ab69865718020c78c7284f291aece"
_HILLSTROM_SEGMENTS = {
    "womens": ["Womens E-Mail"],
    "mens": ["Mens E-Mail"],
    "either": ["Womens E-Mail", "Mens E-Mail"],
}
_HILLSTROM_ARMS = {
    "No E-Mail": "none",
    "Mens E-Mail": "mens",
    "Womens E-Mail": "womens",
}

_ACTG_URL = (
    "https://raw.githubusercontent.com/cran/speff2trial/"
    "9fa954e262daa0dd8d078d8a843537467f7603df/data/"
)
_ACTG_SHA256 = "7b52e6b3701a1f24090ef0388f1c148d5286450f97276d9c8fbe611ce0c76779"
_ACTG_ARMS = ["ZDV", "ZDV+ddI", "ZDV+ddC", "ddI"]
_ACTG_BASELINE_COLUMNS = (
    *("age", "wtkg", "karnof", "preanti", "cd40", "cd80", "hemo", "homo", "drugs"),
    *("oprior", "z30", "race", "gender", "str2", "symptom"),
)

_PENSION_URL = (
    "https://raw.githubusercontent.com/CausalAIBook/MetricsMLNotebooks/"
    "bdf652a8cb18b4c85815330300e848ac8b7534c7/data/"
)
_PENSION_SHA256 = "23b36abdb222471f3ebedab4526cdf78aed3675827eefa96fc3af6e34c47e8e7"
_PENSION_COLUMNS = (
    "age",
    "inc",
    "educ",
    "fsize",
    "marr",
    "twoearn",
    "db",
    "pira",
    "hown",
)

_NHEFS_URL = CAUSALLIB_URL + "nhefs/"
_NHEFS_SHA256 = "2144b9c257213c92106703c7630a13f081408291a80d9afae262db6988ecfe75"
_NHEFS_NUMERIC_COLUMNS = ["age", "smokeintensity", "smokeyrs", "wt71"]
_NHEFS_LABELS = {
    "sex": {0: "male", 1: "female"},
    "race": {0: "white", 1: "black or other"},
    "education": {
        1: "8th grade or less",
        2: "some high school",
        3: "high school",
        4: "some college",
        5: "college or more",
    },
    "exercise": {0: "much", 1: "moderate", 2: "little or none"},
    "active": {0: "very", 1: "moderately", 2: "inactive"},
}

_LALONDE_URL = "https://users.nber.org/~rdehejia/data/"
_LALONDE_SHA256 = {
    "nsw_dw": "d1bd2680a1c6f799f1c6d2455bf29633fdf19be01cb19490621c20a560b4e072",
    "psid_controls": "7beebae8928035d6abf662b994ce77a4fbea7ae6575037ff94e92fe099b43e14",
    "cps_controls": "80f0123eaf723870bd060ba9f8569617a7cb519a462dc20badbfb3443cd8374b",
}

_TWINS_URL = (
    "https://raw.githubusercontent.com/jsyoon0823/GANITE/master/data/Twin_data.csv.gz"
)
_TWINS_SHA256 = "0128e5dfdeb468e85fd2818330beff49d4d433b7f7d56d3eb678f87ab15b00a9"
_SURVIVAL_SENTINEL = 9999


def fetch_hillstrom(
    arm: HillstromArm = "womens",
    outcome: HillstromOutcome = "visit",
    *,
    data_home: DirectoryPath = None,
) -> Bunch:
    """Load Hillstrom's campaign: a shop e-treated_segments customers chosen at random.

    A third of 64,000 customers got an e-mail about women's goods, a third one about
    men's, and a third none. The last are the controls.

    Parameters
    ----------
    arm : {"womens", "mens", "either", "all"}, default="womens"
        The e-mail that counts as treatment. Recipients of the other are excluded.
        With "all", `t` holds the labels "none", "mens" and "womens".
    outcome : {"visit", "conversion", "spend"}, default="visit"
        Whether the customer visited or bought in the next two weeks, or the dollars
        spent.
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (a frame of 8 columns, three of text), `t`, `y`, and the design's
        `propensity` for each row: 1/2, or 2/3 for "either". For "all" it is 1/3 in a
        column for each arm, and `control` is "none".

    References
    ----------
    Hillstrom (2008), the MineThatData e-mail analytics and data mining challenge.
    """
    check_choice(arm, "arm", get_args(HillstromArm))
    check_choice(outcome, "outcome", get_args(HillstromOutcome))
    name = f"hillstrom/{_HILLSTROM_FILE}"
    frame = pd.read_csv(fetch_file(name, _HILLSTROM_URL, _HILLSTROM_SHA256, data_home))
    if arm == "all":
        t = frame["segment"].map(_HILLSTROM_ARMS).to_numpy(str)
        assignment = {
            "t": t,
            "control": "none",
            "propensity": np.full((len(t), 3), 1 / 3),
        }
    else:
        treated_segments = _HILLSTROM_SEGMENTS[arm]
        frame = frame[frame["segment"].isin([*treated_segments, "No E-Mail"])]
        assignment = {
            "t": np.array(frame["segment"].isin(treated_segments), dtype=np.int64),
            "propensity": np.full(
                len(frame), len(treated_segments) / (len(treated_segments) + 1)
            ),
        }
    X = frame.drop(columns=["segment", *get_args(HillstromOutcome)]).reset_index(
        drop=True
    )
    return Bunch(X=X, y=np.array(frame[outcome], dtype=np.float64), **assignment)


def fetch_actg175(*, data_home: DirectoryPath = None) -> Bunch:
    """Load ACTG 175: a trial of four therapies in 2139 adults with HIV.

    The arms are zidovudine ("ZDV", the control), didanosine ("ddI"), and zidovudine
    with didanosine ("ZDV+ddI") or with zalcitabine ("ZDV+ddC"). The event is a halving
    of the CD4 count, AIDS or death.

    Parameters
    ----------
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (a frame of 15 columns from enrolment), `t` (labels), `control`, `y` (days
        followed), `event`, and the design's `propensity`: 1/4 in a column for each arm.

    References
    ----------
    Hammer et al. (1996), New England Journal of Medicine 335(15); the file of the R
    package speff2trial, whose manual describes the columns.
    """
    path = fetch_file("actg175/ACTG175.txt", _ACTG_URL, _ACTG_SHA256, data_home)
    frame = pd.read_csv(path, sep=" ")
    return Bunch(
        X=frame[[*_ACTG_BASELINE_COLUMNS]],
        t=np.array(_ACTG_ARMS)[frame["arms"]],
        control=_ACTG_ARMS[0],
        y=np.array(frame["days"], dtype=np.float64),
        event=np.array(frame["cens"] == 1),
        propensity=np.full((len(frame), len(_ACTG_ARMS)), 1 / len(_ACTG_ARMS)),
    )


def fetch_401k(*, data_home: DirectoryPath = None) -> Bunch:
    """Load the 401(k) study: does joining a pension plan raise a household's savings?

    Households that prefer to save are more likely to join, so joining is confounded.
    Whether the employer offers a plan is assumed to be unconfounded given income and
    the other columns, and nobody can join without the offer.

    Parameters
    ----------
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (a frame of 9915 households: age, income, years of education, family size,
        and whether they are married, have two earners, a defined-benefit pension, an
        IRA and a home), `t` (joined), `instrument` (was offered a plan) and `y` (net
        financial assets in dollars).

    References
    ----------
    The 1991 Survey of Income and Program Participation; Chernozhukov and Hansen (2004),
    The Review of Economics and Statistics 86(3).
    """
    frame = pd.read_csv(
        fetch_file("pension/401k.csv", _PENSION_URL, _PENSION_SHA256, data_home)
    )
    return Bunch(
        X=frame[[*_PENSION_COLUMNS]],
        t=np.array(frame["p401"], dtype=np.int64),
        instrument=np.array(frame["e401"], dtype=np.int64),
        y=np.array(frame["net_tfa"], dtype=np.float64),
    )


def fetch_nhefs(*, data_home: DirectoryPath = None) -> Bunch:
    """Load NHEFS: did smokers who quit between 1971 and 1982 gain weight?

    These are the rows and confounders of Hernán and Robins, who estimate about
    3.5 kg. The 63 smokers who were not weighed in 1982 are excluded.

    Parameters
    ----------
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (a frame of 1566 rows and 9 columns from 1971, five of categories), `t`
        (quit), `y` (kilograms gained) and `propensity`, which is None: nobody
        assigned the treatment.

    References
    ----------
    Hernán and Robins (2020), "Causal Inference: What If", chapters 12 and 13. The
    data are causallib's copy, under CDLA-Permissive-1.0.
    """
    frame = pd.read_csv(
        fetch_file("nhefs/NHEFS.csv", _NHEFS_URL, _NHEFS_SHA256, data_home)
    )
    frame = frame.dropna(subset="wt82_71", ignore_index=True)
    categories = {
        name: pd.Categorical(frame[name].map(labels), categories=[*labels.values()])
        for name, labels in _NHEFS_LABELS.items()
    }
    return Bunch(
        X=frame[_NHEFS_NUMERIC_COLUMNS].assign(**categories),
        t=np.array(frame["qsmk"], dtype=np.int64),
        y=np.array(frame["wt82_71"], dtype=np.float64),
        propensity=None,
    )


def fetch_lalonde(
    controls: LalondeControlGroup = "trial", *, data_home: DirectoryPath = None
) -> Bunch:
    """Load LaLonde's study: 185 men in a job-training trial, and their controls.

    With survey controls it tests whether a method can recover the trial's estimate
    from arms with poor overlap. Treated rows come first, so shuffle any split.

    Parameters
    ----------
    controls : {"trial", "psid", "cps"}, default="trial"
        The trial's 260 controls, or 2490 or 15,992 men from national surveys.
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (a frame of 8 columns), `t`, `y` (dollars earned in 1978), `att` (the
        trial's estimate of the effect on the treated) and `propensity`: the trial's
        treated fraction for each row, or None with survey controls.

    References
    ----------
    LaLonde (1986); the sample of Dehejia and Wahba (1999).
    """
    check_choice(controls, "controls", get_args(LalondeControlGroup))
    frame = _read_lalonde("nsw_dw", data_home)
    is_treated = frame["treat"] == 1
    att = float(frame["re78"][is_treated].mean() - frame["re78"][~is_treated].mean())
    if controls != "trial":
        survey = _read_lalonde(f"{controls}_controls", data_home)
        frame = pd.concat([frame[is_treated], survey], ignore_index=True)
    return Bunch(
        X=frame.drop(columns=["treat", "re78"]),
        t=np.array(frame["treat"], dtype=np.int64),
        y=np.array(frame["re78"]),
        att=att,
        propensity=np.full(len(frame), is_treated.mean())
        if controls == "trial"
        else None,
    )


def fetch_twins(
    *, confounding: float = 1.0, random_state: Seed = 0, data_home: DirectoryPath = None
) -> Bunch:
    """Load Twins: does being born the heavier twin lower the risk of death?

    Both outcomes of each of 11,400 pairs are real. A simulated treatment selects one
    twin: the heavier with log odds ``confounding * tanh((gestat - 31) / 4)``, where
    ``gestat`` is the weeks of gestation. Those born early die far more often, so a
    difference in means overstates the benefit.

    Parameters
    ----------
    confounding : float, default=1.0
        From 0, which gives a randomised trial, to 10.
    random_state : int, RandomState or None, default=0
        The seed of the treatment.
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (a frame of 30 columns on the mother and the pregnancy), `t`, `y` (died
        within a year), and the ground truth: `propensity`, the lighter and the heavier
        twin's outcomes `y0` and `y1`, and `ite`. That is ``y1 - y0``, a pair's realised
        effect, so it includes noise that no estimator can predict.

    References
    ----------
    United States birth records, from the NBER; Louizos et al. (2017); the file of
    Yoon, Jordon and van der Schaar (2018).
    """
    check_scalar(confounding, "confounding", Real, min_val=0, max_val=10)
    path = fetch_file("twins/Twin_Data.csv.gz", _TWINS_URL, _TWINS_SHA256, data_home)
    frame = pd.read_csv(path)
    X = frame.iloc[:, :-2].rename(columns=lambda name: name.strip("'"))
    # The certificate's risk factors: 1 is reported, 2 is not, and 8 was not asked.
    risk_factors = X.loc[:, "anemia":"othermr"]
    X = X.assign(**{name: X[name].map({1: 1.0, 2: 0.0}) for name in risk_factors})
    X = X.astype({"pldel": "category", "resstatb": "category"})
    y0, y1 = np.array(frame.iloc[:, -2:].T != _SURVIVAL_SENTINEL, dtype=np.float64)
    propensity = expit(confounding * np.tanh((X["gestat"].to_numpy() - 31) / 4))
    t = check_random_state(random_state).binomial(1, propensity)
    y = np.where(t == 1, y1, y0)
    return Bunch(X=X, t=t, y=y, ite=y1 - y0, y0=y0, y1=y1, propensity=propensity)


def _read_lalonde(name: str, data_home: DirectoryPath) -> pd.DataFrame:
    path = fetch_file(
        f"lalonde/{name}.dta", _LALONDE_URL, _LALONDE_SHA256[name], data_home
    )
    return pd.read_stata(path).drop(columns="data_id").astype(np.float64)
