"""`calwatch evaluate`: judge a file of predictions, without a plan, a workspace or a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calcore.errors import UsageError
from calcore.words import NEUTRAL, Words
from flows.commands.options import AsJson
from flows.commands.terminal import STYLES, say, show_json, show_table

if TYPE_CHECKING:
    from calcore.evaluation.printing import PrintedPage


def _option(text: str, metavar: str, **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, **limits)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def evaluate(
    file: Annotated[Path, typer.Argument(exists=True, help="A table of outcomes and risks.")],
    outcome: Annotated[
        str | None, _option("The outcome's column: outcome or label by default.", "COL")
    ] = None,
    risk: Annotated[str | None, _option("The risk's column: risk or proba_0,... by default.", "COL")] = None,
    patient: Annotated[str | None, _option("The patient's id, if some have several rows.", "COL")] = None,
    weight: Annotated[str | None, _option("Sampling weights, if the rows are a sample.", "COL")] = None,
    time: Annotated[str | None, _option("The time to the event or to last contact.", "COL")] = None,
    horizon: Annotated[float | None, _option("The time that the risk is for, in that unit.", "T")] = None,
    competing: Annotated[
        list[str] | None, _option("The outcome's code for a competing event.", "CODE")
    ] = None,
    site: Annotated[str | None, _option("Estimate censoring within each of these.", "COL")] = None,
    imputation: Annotated[str | None, _option("Numbers imputed copies, to be pooled.", "COL")] = None,
    threshold: Annotated[float | None, _option("The risk at which a patient is treated.", "T")] = None,
    cost_ratio: Annotated[float | None, _option("Or the false alarms that one event is worth.", "N")] = None,
    subgroup: Annotated[list[str] | None, _option("Split by it; by default, by subgroup_*.", "COL")] = None,
    compare: Annotated[list[str] | None, _option("Another model's risks, to compare with.", "COL")] = None,
    adjust_prevalence: Annotated[
        bool, _flag("--adjust-prevalence", "Also remove the base rate's shift.")
    ] = False,
    event: Annotated[
        str | None, _option("The outcome's code, or the class, that is the event.", "CODE")
    ] = None,
    no_event: Annotated[list[str] | None, _option("A code that means no event.", "CODE")] = None,
    top_class: Annotated[bool, _flag("--top-class", "Judge each patient's likeliest class.")] = False,
    percent: Annotated[bool, _flag("--percent", "Risks run from 0 to 100.")] = False,
    risk_of: Annotated[
        Literal["event", "no_event"], _option("no_event, for chances of survival.", "WHAT")
    ] = "event",
    keep: Annotated[
        list[str] | None, _option("Only rows with this value, or another so given.", "COL=VALUE")
    ] = None,
    missing_values: Annotated[
        list[str] | None, _option("A code for not recorded, in any column.", "CODE")
    ] = None,
    drop_missing: Annotated[bool, _flag("--drop-missing", "Leave out rows that lack a value.")] = False,
    sheet: Annotated[str | None, _option("The workbook's sheet.", "NAME")] = None,
    encoding: Annotated[str | None, _option("The text's encoding.", "NAME")] = None,
    decimal: Annotated[Literal[".", ","] | None, _option("The decimal mark: . or ,", "MARK")] = None,
    tolerance: Annotated[tuple[float, float], _option("For the verdict.", "INTERCEPT SLOPE")] = (0.2, 0.2),
    words: Annotated[
        tuple[str, str, str], _option("What the sentences call them.", "EVENT TREATED UNTREATED")
    ] = (NEUTRAL.event, NEUTRAL.treated, NEUTRAL.untreated),
    level: Annotated[float, _option("The confidence level.", "SHARE")] = 0.95,
    resamples: Annotated[int, _option("The bootstrap's size; 0 turns it off.", "N")] = 1000,
    seed: Annotated[int, _option("The bootstrap's seed.", "N", min=0)] = 0,
    bins: Annotated[int, _option("Bins for ECE, MCE and Hosmer-Lemeshow.", "N")] = 10,
    stratum: Annotated[list[float] | None, _option("A threshold between strata of risk.", "T")] = None,
    thresholds: Annotated[str | None, _option("For one table, as in 0.05,0.1,0.2.", "LIST")] = None,
    metrics: Annotated[str | None, _option("Print only these, as in auc,slope.", "NAMES")] = None,
    out: Annotated[Path | None, _option("For tables and plots: FILE-evaluation by default.", "DIR")] = None,
    plots: Annotated[bool, typer.Option(help="Draw the plots.")] = True,
    formats: Annotated[
        str, typer.Option("--format", metavar="LIST", help="Of the plots: any of png,svg,pdf.")
    ] = "png",
    dpi: Annotated[int, _option("Of a PNG.", "N", min=50, max=1200)] = 300,
    csv: Annotated[bool, _flag("--csv", "Write the tables as CSV, beside the Parquet.")] = False,
    as_json: AsJson = False,
) -> None:
    """Judge a file of predictions: a verdict, a report, tables and plots."""
    from calcore.verdict import Tolerance
    from tasks.predictions.analysis import Settings, analyse
    from tasks.predictions.options import FileOptions
    from tasks.predictions.output import output_folder, write_output
    from tasks.predictions.reading import read_predictions

    suffixes = [it.lstrip(".") for it in _listed(formats.lower())]
    if not suffixes or not set(suffixes) <= {"png", "svg", "pdf"}:
        raise UsageError("--format takes png, svg or pdf, or several with commas between them.")
    folder = output_folder(file, out)
    layout = FileOptions(
        outcome=outcome,
        risk=risk,
        compare=tuple(dict.fromkeys(compare or ())),
        patient=patient,
        weight=weight,
        time=time,
        horizon=horizon,
        competing=tuple(competing or ()),
        site=site,
        imputation=imputation,
        subgroups=tuple(subgroup or ()),
        event=event,
        no_event=tuple(no_event or ()),
        top_class=top_class,
        percent=percent,
        risk_of=risk_of,
        keep=_kept_values(keep or []),
        missing_values=tuple(missing_values or ()),
        drop_missing=drop_missing,
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
    )
    settings = Settings(
        threshold=_threshold(threshold, cost_ratio),
        tolerance=Tolerance(*tolerance),
        words=Words(*words),
        level=level,
        resamples=resamples,
        bins=bins,
        seed=seed,
        strata=stratum,
        thresholds=_thresholds(thresholds),
        adjust_prevalence=adjust_prevalence,
    )
    predictions = read_predictions(file, layout)
    analysis = analyse(predictions, settings)
    shown = analysis.only(_listed(metrics)) if metrics else analysis
    write_output(folder, analysis.tables(), file, formats=suffixes if plots else [], dpi=dpi, csv=csv)
    if as_json:
        show_json(shown.as_json() | {"out": str(folder)})
        return
    _show(shown.evaluation.page(), STYLES.get(shown.evaluation.verdict))
    if thresholds:
        _show(shown.evaluation.thresholds_page(), "bold")
    if analysis.caution:
        say(analysis.caution, "yellow")
    for other, (comparison, _) in shown.others.items():
        say(f"\n{analysis.models(other)}")
        _show(comparison.page(), "bold")
    if shown.adjustment:
        _show(shown.adjustment.page(), "bold")
    for kind, count in predictions.skipped.items():
        if count:
            say(f"Left out: {kind}, {count:,}.")
    say(f"The results are in {folder}. Start with report.html.")


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _kept_values(given: list[str]) -> dict[str, list[str]]:
    from expectations.fields import header_key

    keep: dict[str, list[str]] = {}
    for column, sign, value in (it.partition("=") for it in given):
        if not (sign and column.strip()):
            raise UsageError(
                "--keep takes a column and a value, as in --keep ward=ED. Give it once for each."
            )
        known = next((it for it in keep if header_key(it) == header_key(column)), column.strip())
        keep.setdefault(known, []).append(value.strip())
    return keep


def _thresholds(text: str | None) -> list[float] | None:
    try:
        values = [float(it[:-1]) / 100 if it.endswith("%") else float(it) for it in _listed(text or "")]
    except ValueError:
        values = [0]
    if not all(0 < it < 1 for it in values):
        raise UsageError("--thresholds takes risks above 0 and below 1, as in 0.05,0.1 or 5%,10%.")
    return values or None


def _threshold(threshold: float | None, cost_ratio: float | None) -> float | None:
    if cost_ratio is None:
        return threshold
    if threshold is not None or not cost_ratio > 0:
        raise UsageError("Give either --threshold, or a --cost-ratio above 0.")
    return 1 / (1 + cost_ratio)


def _show(page: PrintedPage, style: str | None) -> None:
    headline, *rest = page.sentences
    say(headline, style)
    say("\n".join([*rest, ""]))
    for header, *rows in page.tables:
        show_table(header, rows)
        say()
