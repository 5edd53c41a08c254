"""What a column's header suggests that it is."""

import re

_SITE = r"site|hosp(ital)?|cent(re|er)|facility|clinic|trust|inst(itution)?|practice|reg(ion|[a-z])?|country"
_CODE = r"id|no|nr|num(ber)?|code|key|name"


def _words(name: str) -> str:
    """PatientID and patient_id are both `patient id`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name)).casefold()


def _has(name: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", _words(name)))


def like_a_site(name: str) -> bool:
    """The whole name must say so: a tumour's site is a predictor."""
    return bool(re.fullmatch(rf"((study|treating|trial) )?({_SITE}) ?({_CODE})?", _words(name)))


def like_a_patient(name: str) -> bool:
    return _has(
        name, rf"(patient|pat|pt|subject|subj|person|participant)({_CODE})?|mrn|nhs|(unique)?pid|usubjid"
    )


def like_an_id(name: str) -> bool:
    """Words may run together, as in patientunitstayid."""
    visits = (
        r"encounter|visit|episode|attendance|admission|presentation|stay|spell|case|record|study|h?adm|op"
    )
    named = rf"\w*({visits}|patient|subject|person)id|({visits}|patient|pat|subject) ?({_CODE})"
    return _has(name, rf"id|uuid|row|rownames|index|obs|unnamed|mrn|csn|usubjid|seqn|seqno|{named}")


def names_something(name: str) -> bool:
    """Its last word says that it is an id or a code, however few values it has."""
    return _has(name, r"(id|no|nr|nbr|number|key)$|(ward|unit|hospital|bed)id")


def like_staff(name: str) -> bool:
    who = r"surgeon|doctor|physician|clinician|consultant|operator|nurse|provider|caregiver"
    who += r"|ana?esthe(t|siolog)ist|therapist|midwife|radiologist|attending|team"
    return _has(name, rf"({who})({_CODE})?")


def like_a_patients_id(name: str) -> bool:
    """The whole name must say so, or that it is a stay's: a patient's age is no id."""
    whose = r"patient|pat|pt|subject|subj|person|participant|nhs"
    whose += r"|(icu ?)?stay|encounter|admission|hadm|spell|episode"
    return bool(re.fullmatch(rf"({whose}) ?({_CODE}|nbr)?|mrn|(unique)?pid|usubjid|id", _words(name)))


def like_a_follow_up(name: str) -> bool:
    """The whole name must say so: an age in years is no such time."""
    unit = "time|days|months|years"
    return bool(
        re.fullmatch(
            rf"((follow ?up|fu|surv(ival)?|event|os|[dpr]fs|[dr]) ?)?({unit})|tte|lenfol|({unit}) to \w+",
            _words(name),
        )
    )


def like_a_duration(name: str) -> bool:
    """It may be how long the patient stayed or was followed, which is known only afterwards."""
    lasts = _has(name, r"\w*time|duration|fu|tt[a-z]+|\w*los|\w*days|\w*offset")
    return like_a_follow_up(name) or (lasts and not _has(name, r"pro ?time|\w*thromb\w*|clotting|qrs|refill"))


def like_a_sampling_weight(name: str) -> bool:
    return bool(re.fullmatch(r"(sampl(e|ing)|survey|svy|design|p) ?(weights?|wg?t)|ipw", _words(name)))


def like_a_code(name: str) -> bool:
    """Numbers that name or date something, and do not measure it."""
    return like_an_id(name) or _has(
        name, r"code|key|nhs|ssn|zip|zipcode|postcode|phone|icd|grps?|group|cluster|batch|ward|bed|provider"
    )


def like_a_time(name: str) -> bool:
    calendar = _has(name, r"year|\w*yr|month|week|quarter|weekday|hour") and not _has(name, "age|per|pack")
    return calendar or _has(name, r"\w*date|dt|dob|datetime|timestamp|\w+ (on|at)$")


def like_a_later_or_earlier_day(name: str) -> bool:
    return _has(name, r"dob|dod|birth\w*|born|extract\w*|export\w*|updated") or like_an_outcome(name)


def like_an_arrival(name: str) -> bool:
    return _has(name, r"(arriv|admi|attend|present|random|visit|encounter|index|enrol)\w*")


def like_an_outcome(name: str) -> bool:
    """An outcome, or anything else that is known only after the decision."""
    if _has(name, r"prior|prev|previous|past|history|hist|hx|family|baseline"):
        return False
    return _has(name, r"^(y|status|[a-z]?stat|class|rel)$") or _has(
        name,
        r"outcomes?|events?|endpoint|target|label|mace|deaths?|dead|died|deceased|expired?|alive|los|futime|"
        r"(mort|surviv|readm|disch|dispo|follow|cens|relaps|recur)\w*|\w*(discharge|death)\w*|"
        r"length of stay|time to|"
        r"(vital|final) \w+|(day|d) \d+|\d+ (d|days?)",
    )


def ends_in_a_horizon(name: str) -> bool:
    return _has(name, r"(7|14|28|30|60|90|180|365)$")


def like_a_risk(name: str) -> bool:
    return _has(name, r"(prob|pred)(a|ability|icted|iction)?|risk|phat|expected")


def plainly_a_risk(name: str) -> bool:
    """An expected stay and a predicted weight are no risks."""
    return _has(name, "risk|prob(ability)?|(pred|expected)\\w* (mort|death)\\w*")


def like_a_percentage(name: str) -> bool:
    return "%" in name or _has(name, "pct|perc|percent(age)?")


def like_survival(name: str) -> bool:
    return _has(name, r"surv\w*|alive|(event|disease|recurrence) free")


def like_death(level: str) -> bool:
    return _has(level, "death|dead|died|deceased|expired") and not _has(level, "no|not")


def like_sex(name: str) -> bool:
    return _has(name, "sex|gender")
