"""Places the boxes of a graph in layers from top to bottom, with a clear lane for each long edge.

Each box stands below its parents. With the `graphs` extra, fast-sugiyama orders the layers so that fewer
edges cross. It takes all boxes to be of one size, so the coordinates are found here.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import combinations, pairwise
from statistics import fmean

import numpy as np

# More boxes than this in a layer would make a picture too wide to read.
WIDEST_LAYER = 5
BOX_GAP = 22.0
LANE_GAP = 12.0
LAYER_GAP = 54.0
ROUNDS = 12
# A graph with up to this many links is ordered several times, and the best order is kept.
SMALL_GRAPH, ATTEMPTS = 200, 16

# A box, or a lane's passage through a layer, as (row, layer).
Slot = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    """Where everything goes, with the origin at the top left.

    Attributes
    ----------
    layers : the layer of each row
    centres : the x of each row in its own layer, and of its lane in each layer down to its last child
    bands : the top and the bottom of each layer. Boxes hang from the top, and nothing lies between bands.
    """

    layers: list[int]
    centres: dict[Slot, float]
    bands: list[tuple[float, float]]
    width: float
    height: float


def arrange(
    sizes: Sequence[tuple[float, float]], parents: Sequence[Sequence[int]], inputs_on_top: bool = True
) -> Layout:
    """Lay out boxes of the given widths and heights, each below its parents, which are earlier rows."""
    if not sizes:
        return Layout([], {}, [], 0.0, 0.0)
    layers = _assign_layers(parents, inputs_on_top)
    links = _link(layers, parents)
    widths = {slot: 0.0 for link in links for slot in link}
    widths.update({(row, layer): sizes[row][0] for row, layer in enumerate(layers)})
    order = _best_order if find_spec("fast_sugiyama") else _below_parents
    centres = _spread(order(sorted(widths), links), links, widths)
    left = min(centres[slot] - width / 2 for slot, width in widths.items())
    right = max(centres[slot] + width / 2 for slot, width in widths.items())

    heights = [0.0] * (max(layers) + 1)
    for layer, (_, height) in zip(layers, sizes):
        heights[layer] = max(heights[layer], height)
    bands, top = [], 0.0
    for height in heights:
        bands.append((top, top + height))
        top += height + LAYER_GAP
    return Layout(layers, {slot: x - left for slot, x in centres.items()}, bands, right - left, bands[-1][1])


def _assign_layers(parents: Sequence[Sequence[int]], inputs_on_top: bool) -> list[int]:
    """Put each row as high as it can go, then lower each operation to just above its first use."""
    layers: list[int] = []
    crowd: Counter[int] = Counter()
    children = defaultdict(list)
    for row, own in enumerate(parents):
        layer = max((layers[parent] + 1 for parent in own), default=0)
        while crowd[layer] >= WIDEST_LAYER and (own or inputs_on_top or len(parents) > SMALL_GRAPH // 4):
            layer += 1
        layers.append(layer)
        crowd[layer] += 1
        for parent in own:
            children[parent].append(row)
    for row in sorted(children, reverse=True):
        if parents[row] or not inputs_on_top:
            crowd[layers[row]] -= 1
            layer = min(layers[child] for child in children[row]) - 1
            while layer > layers[row] and crowd[layer] >= WIDEST_LAYER:
                layer -= 1
            layers[row] = layer
            crowd[layer] += 1
    in_use = {layer: position for position, layer in enumerate(sorted(set(layers)))}
    return [in_use[layer] for layer in layers]


def _link(layers: list[int], parents: Sequence[Sequence[int]]) -> list[tuple[Slot, Slot]]:
    """Cut the edges into links between adjacent layers.

    All edges from one row share a lane, so a value that every turn of a loop reads is one line, not hundreds.
    """
    links = set()
    ends = list(layers)
    for row, own in enumerate(parents):
        for parent in own:
            links.add(((parent, layers[row] - 1), (row, layers[row])))
            ends[parent] = max(ends[parent], layers[row] - 1)
    for row, end in enumerate(ends):
        links.update(((row, layer), (row, layer + 1)) for layer in range(layers[row], end))
    return sorted(links)


def _below_parents(slots: list[Slot], links: list[tuple[Slot, Slot]]) -> list[list[Slot]]:
    """Order each layer by the mean position of what its slots hang from."""
    order: list[list[Slot]] = [[] for _ in range(1 + max(layer for _, layer in slots))]
    above, positions = defaultdict(list), dict[Slot, int]()
    for upper, lower in links:
        above[lower].append(upper)
    for slot in slots:
        order[slot[1]].append(slot)
    for layer in order:
        layer.sort(key=lambda slot: fmean([positions[upper] for upper in above[slot]] or [np.inf]))
        positions.update({slot: position for position, slot in enumerate(layer)})
    return order


def _best_order(slots: list[Slot], links: list[tuple[Slot, Slot]]) -> list[list[Slot]]:
    """The library's result depends on the order of the links, and in a small graph every crossing shows."""
    if len(links) > SMALL_GRAPH:
        return _order(slots, links)
    pairs = [(a, b) for a, b in combinations(links, 2) if a[0][1] == b[0][1]]

    def crossings(order: list[list[Slot]]) -> int:
        x = {slot: position for layer in order for position, slot in enumerate(layer)}
        return sum((x[a[0]] - x[b[0]]) * (x[a[1]] - x[b[1]]) < 0 for a, b in pairs)

    shuffles = (random.Random(seed).sample(links, len(links)) for seed in range(ATTEMPTS))
    return min((_order(slots, attempt) for attempt in (links, *shuffles)), key=crossings)


def _order(slots: list[Slot], links: list[tuple[Slot, Slot]]) -> list[list[Slot]]:
    """List the slots of each layer from left to right."""
    from fast_sugiyama import from_edges

    numbers = {slot: number for number, slot in enumerate(slots)}
    edges = [(numbers[upper], numbers[lower]) for upper, lower in links]
    # The library's default ranking never ends on some dense graphs, and "up" lifts each slot as far as it
    # can. So a slot with nothing above it hangs from an unseen chain, which holds it in its layer.
    held = {lower for _, lower in links}
    loose = [slot for slot in slots if slot[1] and slot not in held]
    edges += [(len(slots) + slot[1] - 1, numbers[slot]) for slot in loose]
    edges += pairwise(range(len(slots), len(slots) + max((layer for _, layer in loose), default=0)))
    parts = from_edges(edges, ranking_type="up", transpose=False, check_layout=False) if edges else []
    # Each connected part stands to the right of those that start earlier, and a lone box is a part.
    keys = {number: (number, 0.0) for number in numbers.values()}
    for positions, *_ in parts:
        xs = {int(number): x for number, (x, _) in positions if number in keys}
        first = min(xs)
        # A mirror image has the same crossings, so take the one that has the first row further left.
        level = [x for number, x in xs.items() if slots[number][1] == slots[first][1]]
        sign = -1 if 2 * xs[first] > min(level) + max(level) else 1
        keys.update({number: (first, sign * x) for number, x in xs.items()})
    order: list[list[Slot]] = [[] for _ in range(1 + max(layer for _, layer in slots))]
    for number in sorted(keys, key=keys.__getitem__):
        order[slots[number][1]].append(slots[number])
    return order


def _spread(
    order: list[list[Slot]], links: list[tuple[Slot, Slot]], widths: dict[Slot, float]
) -> dict[Slot, float]:
    """Draw each slot towards its neighbours above and below, while each layer keeps its order and gaps.

    Less the offsets of a tightly packed layer, the centres need only be increasing. So the nearest
    allowed centres are an isotonic regression.
    """
    from scipy.optimize import isotonic_regression

    numbers = {slot: number for number, slot in enumerate(slot for layer in order for slot in layer)}
    pulls: list[list[tuple[int, int, float]]] = [[] for _ in order]
    for upper, lower in links:
        # Lanes are stiffer than other links, so that they run straight.
        weight = 1.0 if widths[upper] or widths[lower] else 8.0
        pulls[upper[1]].append((numbers[upper], numbers[lower], weight))
        pulls[lower[1]].append((numbers[lower], numbers[upper], weight))

    x = np.zeros(len(numbers))
    steps = []
    for layer, pull in zip(order, pulls):
        start = numbers[layer[0]]
        gaps = [
            (widths[a] + widths[b]) / 2 + (BOX_GAP if widths[a] or widths[b] else LANE_GAP)
            for a, b in pairwise(layer)
        ]
        offsets = np.cumsum([0.0, *gaps])
        x[start : start + len(layer)] = offsets - offsets[-1] / 2
        # A slight pull towards where it is gives a slot without links a place too.
        own, other, weights = map(np.array, zip(*pull, *((numbers[s], numbers[s], 0.01) for s in layer)))
        steps.append((start, offsets, own - start, other, weights, np.bincount(own - start, weights)))
    for start, offsets, own, other, weights, total in (steps + steps[::-1]) * ROUNDS:
        wanted = np.bincount(own, weights * x[other]) / total
        x[start : start + len(offsets)] = isotonic_regression(wanted - offsets, weights=total).x + offsets
    return dict(zip(numbers, x.tolist()))
