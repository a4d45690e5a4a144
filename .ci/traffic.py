"""Compare the simulator's counters, on standard input, with what each announced call must move."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

MOST_EXCESS = 1.05
LEAST_SECTOR_USE = 0.9
PROCESSORS = 132  # An H100's, which the simulator imitates.


@dataclass
class Call:
    name: str
    needed: dict[str, int]
    most_excess: dict[str, float]
    fills_gpu: bool
    most_launches: int
    counted: Counter[str] = field(default_factory=Counter)

    def excess(self, way: str) -> float:
        return self.counted[f"{way}_bytes"] / self.needed[way]

    def sector_use(self, way: str) -> float:
        return self.counted[f"{way}_used"] / max(self.counted[f"{way}_sectors"], 1)


def read_calls(lines: Iterable[str]) -> list[Call]:
    calls: list[Call] = []
    counted: Counter[str] = Counter()
    for line in lines:
        kind, *words = line.split() or [""]
        pairs = dict(word.split("=", 1) for word in words if "=" in word)
        if kind == "traffic:":
            needed = {"read": int(pairs["reads"]), "write": int(pairs["writes"])}
            most = {"read": float(pairs["most_reads"]), "write": MOST_EXCESS}
            name = line.partition(" : ")[2].strip()
            fills_gpu = pairs["fills_gpu"] == "1"
            calls.append(Call(name, needed, most, fills_gpu, int(pairs["most_launches"])))
            counted = calls[-1].counted
        elif kind == "traffic-ends":
            counted = Counter()
        elif kind == "gpusim-stats:":
            for way in ("read", "write"):
                sectors = int(pairs.get(f"{way}_sectors", 0))
                counted[f"{way}_bytes"] += int(pairs.get(f"{way}_bytes", 0))
                counted[f"{way}_sectors"] += sectors
                counted[f"{way}_used"] += round(sectors * float(pairs.get(f"{way}_efficiency", 0)))
            counted["blocks"] = max(counted["blocks"], int(pairs["grid"].split(",")[0]))
            counted["launches"] += 1
            counted["instructions"] += int(pairs["warp_instructions"])
            counted["local_bytes"] += int(pairs["local_bytes"])
    return calls


def main() -> None:
    calls = read_calls(sys.stdin)
    problems = [] if calls else ["no call was announced"]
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
            if not 1 <= excess <= call.most_excess[way] or use < LEAST_SECTOR_USE:
                problems.append(f"{call.name}: {way}s {excess:.3f}x, and uses {use:.1%}")
        if call.fills_gpu and call.counted["blocks"] < 2 * PROCESSORS:
            problems.append(f"{call.name}: its few rows make only {call.counted['blocks']} blocks")
        if 0 < call.most_launches < call.counted["launches"]:
            problems.append(f"{call.name}: makes {call.counted['launches']} launches")
        if call.counted["local_bytes"] > 0:
            problems.append(f"{call.name}: uses local memory")
        per_byte = 32 * call.counted["instructions"] / sum(call.needed.values())
        print(f"| {call.name} | {' | '.join(cells)} | {per_byte:.1f} |")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
