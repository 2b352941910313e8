"""The cheapest pairing of rows with columns. SciPy has this, but is 100 MB to install for one function."""

import math


def cheapest_columns(costs: list[list[float]]) -> list[int]:
    """Each row's own column, by the Hungarian method. Some full pairing must have a finite cost."""
    width = len(costs[0])
    row_price, column_price = [0.0] * len(costs), [0.0] * (width + 1)
    # Column `width` is a stand-in that holds the row being placed.
    owner = [-1] * (width + 1)
    for new_row in range(len(costs)):
        owner[width], column = new_row, width
        slack, came_from = [math.inf] * width, [width] * width
        visited, unvisited = [], list(range(width))
        while (row := owner[column]) != -1:
            visited.append(column)
            for other in unvisited:
                reduced = costs[row][other] - row_price[row] - column_price[other]
                if reduced < slack[other]:
                    slack[other], came_from[other] = reduced, column
            column = min(unvisited, key=slack.__getitem__)
            step = slack[column]
            for other in visited:
                row_price[owner[other]] += step
                column_price[other] -= step
            for other in unvisited:
                slack[other] -= step
            unvisited.remove(column)
        while column != width:
            owner[column], column = owner[came_from[column]], came_from[column]
    return [owner.index(row) for row in range(len(costs))]
