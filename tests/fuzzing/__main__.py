"""Run many random programs through every engine: ``python -m tests.fuzzing``, or ``make fuzz``."""

import argparse
import faulthandler
import gc
import json
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.fuzzing.comparison import Fault, compare, engines_for
from tests.fuzzing.programs import generate
from tests.fuzzing.shrinking import fault_of, shrink

_BATCH = 100


def run(seeds):
    """A line of the log: what became of some seeds."""
    faulthandler.enable()
    gc.collect()
    gc.freeze()  # or each collection would walk all of numba
    notes, faults, start = Counter(), {}, time.process_time()
    for seed in seeds:
        program = generate(seed)
        notes["statements"] += len(program.lines)
        try:
            notes += compare(program, engines_for(seed))
        except Fault as fault:
            faults[seed] = str(fault).splitlines()[0][:200]
    return {"seeds": seeds, "notes": notes, "faults": faults, "seconds": time.process_time() - start}


def summarise(records):
    count, seconds = sum(len(r["seeds"]) for r in records), sum(r["seconds"] for r in records)
    faults = {seed: fault for record in records for seed, fault in record["faults"].items()}
    print(f"{count:,} programs in {seconds:,.0f} s of CPU time, {len(faults):,} with a fault")
    for note, times in sorted(sum((Counter(record["notes"]) for record in records), Counter()).items()):
        print(f"{times:>10,}  {note}")
    for seed, fault in faults.items():
        print(f"seed {seed}: {fault}")
    return len(faults)


def show(seed):
    """Print the program of a seed. If it fails, shrink it first, and then raise its fault."""
    program, engines = generate(seed), engines_for(seed)
    if fault_of(program, engines):
        program = shrink(program, lambda other: getattr(fault_of(other, engines), "kind", None))
    print(program.source, program, sep="\n\n", flush=True)
    compare(program, engines)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="how many programs to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--log", type=Path, default=Path(".fuzz.jsonl"), help="where results are kept")
    parser.add_argument("--resume", action="store_true", help="keep the log, and skip the seeds that it has")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program, shrunk if it fails")
    options = parser.parse_args(arguments)
    if options.count < 0 or options.first < 0 or options.processes < 1 or (options.show or 0) < 0:
        parser.error("seeds and counts cannot be negative, and one process at least is needed")
    if options.show is not None:
        return show(options.show)

    lines = options.log.read_text().splitlines() if options.resume and options.log.exists() else []
    records = [json.loads(line) for line in lines]
    done = {seed for record in records for seed in record["seeds"]}
    seeds = [seed for seed in range(options.first, options.first + options.count) if seed not in done]
    batches = [seeds[n : n + _BATCH] for n in range(0, len(seeds), _BATCH)]
    with ExitStack() as stack:
        log, each = stack.enter_context(options.log.open("a" if options.resume else "w")), map
        if options.processes > 1:
            pool = ProcessPoolExecutor(options.processes)
            stack.callback(pool.shutdown, cancel_futures=True)
            each = pool.map
        for record in each(run, batches):
            print(json.dumps(record), file=log, flush=True)
            records.append(record)
            if sys.stderr.isatty():
                print(f"seed {record['seeds'][-1]:,}", end="\r", file=sys.stderr)
    return 1 if summarise(records) else 0


if __name__ == "__main__":
    sys.exit(main())
