"""How good a model's risks are: every metric, curve and table, alone or through `evaluate`."""

from calcore.evaluation.classes import (
    one_against_rest as one_against_rest,
    top_class as top_class,
    top_class_errors as top_class_errors,
)
from calcore.evaluation.comparison import Comparison as Comparison, compare as compare
from calcore.evaluation.curves import (
    calibration_curve as calibration_curve,
    decision_curve as decision_curve,
    reliability_table as reliability_table,
    risk_distribution as risk_distribution,
    risk_strata as risk_strata,
    roc_curve as roc_curve,
    threshold_table as threshold_table,
)
from calcore.evaluation.findings import Finding as Finding
from calcore.evaluation.metrics import (
    auc as auc,
    brier_discrimination as brier_discrimination,
    brier_miscalibration as brier_miscalibration,
    brier_score as brier_score,
    brier_uncertainty as brier_uncertainty,
    calibration_intercept as calibration_intercept,
    calibration_slope as calibration_slope,
    e50 as e50,
    e90 as e90,
    ece_count as ece_count,
    ece_width as ece_width,
    emax as emax,
    f1 as f1,
    hl_count as hl_count,
    hl_count_p as hl_count_p,
    hl_width as hl_width,
    hl_width_p as hl_width_p,
    ici as ici,
    ici_logistic as ici_logistic,
    joint_intercept as joint_intercept,
    log_loss as log_loss,
    lr_negative as lr_negative,
    lr_positive as lr_positive,
    mce_count as mce_count,
    mce_width as mce_width,
    mean_risk as mean_risk,
    net_benefit as net_benefit,
    net_benefit_all as net_benefit_all,
    npv as npv,
    observed_expected as observed_expected,
    observed_rate as observed_rate,
    ppv as ppv,
    scaled_brier as scaled_brier,
    sensitivity as sensitivity,
    specificity as specificity,
    spiegelhalter_p as spiegelhalter_p,
    spiegelhalter_z as spiegelhalter_z,
)
from calcore.evaluation.prevalence import (
    PrevalenceAdjustment as PrevalenceAdjustment,
    adjust_prevalence as adjust_prevalence,
)
from calcore.evaluation.result import Evaluation as Evaluation
from calcore.evaluation.whole import evaluate as evaluate
