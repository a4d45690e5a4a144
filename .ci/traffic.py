"""Compare the simulator's counters, on standard input, with what each announced call must move."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

MOST_EXCESS = 1.05
LEAST_SECTOR_USE = 0.9
EXPECTED_CALLS = 16
PROCESSORS = 132  # An H100's, which the simulator imitates.


@dataclass
class Call:
    name: str
    needed: dict[str, int]
    counted: Counter[str] = field(default_factory=Counter)

    def excess(self, way: str) -> float:
        return self.counted[f"{way}_bytes"] / self.needed[way]

    def sector_use(self, way: str) -> float:
        return self.counted[f"{way}_used"] / self.counted[f"{way}_sectors"]


def read_calls(lines: Iterable[str]) -> list[Call]:
    calls: list[Call] = []
    for line in lines:
        kind, *words = line.split() or [""]
        pairs = dict(word.split("=", 1) for word in words if "=" in word)
        if kind == "traffic:":
            needed = {"read": int(pairs["reads"]), "write": int(pairs["writes"])}
            calls.append(Call(" ".join(words[2:]), needed))
        elif kind == "gpusim-stats:":
            counted = calls[-1].counted
            for way in ("read", "write"):
                sectors = int(pairs.get(f"{way}_sectors", 0))
                counted[f"{way}_bytes"] += int(pairs.get(f"{way}_bytes", 0))
                counted[f"{way}_sectors"] += sectors
                counted[f"{way}_used"] += round(sectors * float(pairs.get(f"{way}_efficiency", 0)))
            counted["blocks"] = int(pairs["grid"].split(",")[0])
            counted["instructions"] += int(pairs["warp_instructions"])
            counted["local_bytes"] += int(pairs["local_bytes"])
    return calls


def main() -> None:
    calls = read_calls(sys.stdin)
    problems = [] if len(calls) == EXPECTED_CALLS else [f"{len(calls)} calls were announced"]
    print("| Call | Read | Of its sectors | Written | Of its sectors | Instructions a byte |")
    print("| --- | --: | --: | --: | --: | --: |")
    for call in calls:
        cells = []
        for way, needed in call.needed.items():
            if needed == 0:
                cells += ["", ""]
                continue
            excess, use = call.excess(way), call.sector_use(way)
            cells += [f"{excess:.3f}x", f"{use:.1%}"]
            if not 1 <= excess <= MOST_EXCESS or use < LEAST_SECTOR_USE:
                problems.append(f"{call.name}: {way}s {excess:.3f}x, and uses {use:.1%}")
        if call.name.endswith("151936") and call.counted["blocks"] < 2 * PROCESSORS:
            problems.append(f"{call.name}: its few rows make only {call.counted['blocks']} blocks")
        if call.counted["local_bytes"] > 0:
            problems.append(f"{call.name}: uses local memory")
        per_byte = 32 * call.counted["instructions"] / sum(call.needed.values())
        print(f"| {call.name} | {' | '.join(cells)} | {per_byte:.1f} |")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
