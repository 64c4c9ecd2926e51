"""The method of a run whose samples another tool took."""

from kernelstudy.method.unpaired import MAX_BATCHES
from kernelstudy.model.study import Study
from kernelstudy.report.document import Block, Bullets
from kernelstudy.report.wording import percent


def unpaired_method(plan: Study) -> list[Block]:
    items = [
        f"A round is one process, repetition or round of {plan.timed_by}, and its time is the "
        "median of its samples. The tool's warm-ups and summaries are not samples. Rounds that "
        "shared a process do not show how another process would differ.",
        "The ratio is A's median round over B's. Each median gets a 95% interval from order "
        "statistics, and the ratio's interval spans every ratio that those two allow. It says "
        "nothing of drift between one variant's rounds and the other's.",
        f"Neighbouring rounds tend to be alike, so more than {MAX_BATCHES} are split into "
        f"{MAX_BATCHES} batches in the order taken, and the interval rests on their medians.",
        "Faster and slower need an interval that excludes 1, and a ratio further from 1 than the "
        f"margin of {percent(plan.protocol.margin)}. Same needs the whole interval inside the "
        "margin. Anything else is inconclusive.",
    ]
    return [Bullets(items)]
