"""Finds the cheapest turn of a kernel that does a case's work.

Branches are taken freely, so the count is a lower bound: it can reject a kernel, and never
certify one. An instruction that is predicated off counts, since it is issued.
"""

import heapq
from collections.abc import Iterator
from itertools import pairwise

from .case import Case
from .sass import Instruction

Work = tuple[int, ...]  # Bytes loaded, bytes stored, and then each opcode of `Case.through`.
State = tuple[int, Work]  # The start of a block, and the work that is still to do.


def basic_blocks(code: list[Instruction]) -> dict[int, list[Instruction]]:
    starts = {0}
    for at, each in enumerate(code):
        if each.successors != (at + 1,):
            starts |= {at + 1, *each.successors}
    bounds = sorted(starts | {len(code)})
    return {begin: code[begin:end] for begin, end in pairwise(bounds)}


def work_of(block: list[Instruction], case: Case) -> Work:
    return (
        sum(each.loaded for each in block if each.loaded >= case.load_width),
        sum(each.stored for each in block if each.stored >= case.store_width),
        *(sum(each.opcode.startswith(start) for each in block) for start in case.through),
    )


def cheapest_turn(code: list[Instruction], case: Case) -> list[Instruction]:
    """A closed walk, by Dijkstra's search from each block that loads. Empty if there is none."""
    blocks = basic_blocks(code)
    work = {start: work_of(block, case) for start, block in blocks.items()}
    wanted = (case.reads, case.writes, *case.through.values())
    # A search that cannot end would visit every state, which takes minutes.
    if any(need and not has for need, has in zip(wanted, work_of(code, case), strict=True)):
        return []

    def steps(state: State) -> Iterator[State]:
        at, left = state
        left = tuple(max(a - b, 0) for a, b in zip(left, work[at], strict=True))
        return ((after, left) for after in blocks[at][-1].successors if after in blocks)

    best: list[Instruction] = []
    for start in (at for at in blocks if work[at][0 if case.reads else 1]):
        first, goal = (start, wanted), (start, (0,) * len(wanted))
        came_from: dict[State, State] = {}
        queue = [(0, first, first)]
        while queue and goal not in came_from:
            cost, state, previous = heapq.heappop(queue)
            if best and cost >= len(best):
                break
            if state not in came_from:
                came_from[state] = previous
                for after in steps(state):
                    heapq.heappush(queue, (cost + len(blocks[state[0]]), after, state))
        if goal in came_from:
            best, state = [], goal
            while state != first:
                state = came_from[state]
                best = blocks[state[0]] + best
    return best


def bytes_in_flight(turn: list[Instruction], case: Case) -> int:
    """The most that a thread loads between two waits for a load."""
    most = since_wait = pending = 0
    for each in turn * 2:
        # DEPBAR is how a thread waits for its asynchronous copies.
        if each.awaits & pending or each.name == "DEPBAR":
            since_wait = 0
            pending &= ~each.awaits
        if each.loaded >= case.load_width:
            since_wait += each.loaded
            pending |= 1 << each.sets
            most = max(most, since_wait)
    return min(most, case.reads)
