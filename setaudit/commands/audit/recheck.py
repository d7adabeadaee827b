"""Checks what an audit adds to its parts: the copies at its top level, the baseline and the verdict."""

from collections.abc import Iterator

from setaudit.commands.audit.baseline import weighed
from setaudit.commands.audit.gates import verdict_of
from setaudit.commands.audit.options import AuditOptions
from setaudit.commands.audit.result import AuditResult
from setaudit.commands.recheck import fields
from setaudit.options.commands import PARTS
from setaudit.report.plain import plain
from setaudit.report.stored import Plain

CHECKED = fields(top="verdict holder_exponent", parts="name") | fields(
    **{"baseline.changes": "after worse_by status"}
)


def audit_faults(report: Plain, result: AuditResult, options: AuditOptions, older: bool) -> Iterator[str]:
    """`result` is `report` read back. An `older` release worded its summary differently."""
    results = {one.command: one for one in result.part_results}
    ran = [part.name for part in result.parts if part.status == "ran"]
    names = [part.name for part in result.parts]
    if names != [name for name in PARTS if name in names or not older] or ["inspect", *ran] != list(results):
        yield "The parts that are stated to have run are not those that the report holds."
    for name, part in PARTS.items():
        if name not in results and report.get(part.key):
            yield f"The report states {part.key}, but {name} did not run."
        if name in results and report[name].get(part.key, report[part.key]) != report[part.key]:
            yield f"The report states its {part.key} in two ways."
    if result.holder_exponent != (result.symmetry and result.symmetry.holder_exponent):
        yield "The exponent is not that of symmetry."
    if any(data not in [one for part in results.values() for one in part.data] for data in result.data):
        yield "The report describes its data in two ways."
    if (result.baseline is None) != (options.baseline is None):
        yield "The comparison with a baseline does not fit the settings."
    stated = result.baseline.changes if result.baseline else ()
    for change, (derived, _) in zip(stated, weighed(stated, results, options), strict=True):
        if plain(change) != plain(derived):
            yield f"The change in '{change.figure}' does not follow from the figures."
    verdict, summary = verdict_of(result)
    if result.verdict != verdict or (result.summary != summary and not older):
        yield "The verdict does not follow from the gates."
