"""One run of the benchmarks: what was asked for, and what came of it."""

from dataclasses import dataclass, field

from benchmarks.contenders import COMPILED, CONTENDERS
from benchmarks.contest import SINGLE_TOLERANCE, TOLERANCE, contest, disagreement


@dataclass
class Run:
    """The user's choices, and the figures and faults found so far. A missed target is not a fault."""

    libraries: list[str]
    workloads: list[str]
    seconds: float
    limit: float = 10.0
    faults: list[str] = field(default_factory=list)
    figures: dict[str, dict] = field(default_factory=dict)  # by case, then by library

    @property
    def eager(self):
        return [name for name in self.libraries if not CONTENDERS[name].jit]

    @property
    def compiled(self):
        return [name for name in self.libraries if CONTENDERS[name].jit]

    def measure(self, label, case, libraries=None, with_memory=False):
        measurements = contest(case, libraries or self.eager, self.seconds, self.limit, with_memory)
        return self.check(label, measurements)

    def check(self, label, measurements):
        self.figures.setdefault(label, {}).update(
            (name, {"seconds": m.seconds, "peak_bytes": m.peak_bytes}) for name, m in measurements.items()
        )
        self.faults += [f"{label}: {name} raised {m.error}" for name, m in measurements.items() if m.error]
        difference = disagreement(measurements)
        is_single = all(m.results and m.results[0][-1].dtype == "float32" for m in measurements.values())
        if difference is not None and difference > (SINGLE_TOLERANCE if is_single else TOLERANCE):
            self.faults.append(f"{label}: the libraries' results differ by {difference:.1e}")
        return measurements

    def check_compilation(self, label, compilation):
        if compilation.error:
            self.faults.append(f"{label}: {COMPILED} raised {compilation.error}")
        return compilation
