"""From samples of any type to 8 bits, such that a change in one pixel changes the others little or not at all."""

from collections.abc import Iterator

import numpy as np

USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
USUAL_NO_DATA = (0, 32767, 65535, -999, -9999, -32767, -32768, -99999)
"""Values that often fill what a raster does not cover. They count only if they lie near the rest."""
BLOCK = 3
"""A bright or dark area that fills such a square of pixels is part of the scene, not a fault of the sensor."""
NOISE_RANGE = 30
"""Outliers are left out only as far as the range stays this many times the noise: else they are the objects."""
SAMPLES_PER_CHUNK = 2**21


def _chunks(pixels: np.ndarray, no_data: float | None) -> Iterator[tuple[slice, np.ndarray]]:
    """A few rows at a time in float32, with NaN where there is no data."""
    step = BLOCK * max(1, SAMPLES_PER_CHUNK // BLOCK // pixels[0].size)
    for start in range(0, len(pixels), step):
        with np.errstate(over="ignore"):
            values = pixels[start : start + step].astype(np.float32)
            # Rasters also mark missing pixels with a number near the end of the float range.
            values[(np.abs(values) > 1e30) | (values == np.float32(np.nan if no_data is None else no_data))] = np.nan
        yield slice(start, start + step), values


def _extremes(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, None, initial=np.inf)), float(np.fmax.reduce(values, None, initial=-np.inf))


def _survey(values: np.ndarray) -> list[float]:
    """The extremes, the extremes that fill a block, and the usual step between neighbours."""
    extremes = _extremes(values)
    values = np.where(np.isin(values, USUAL_NO_DATA), np.nan, values)
    rows, columns = (side // BLOCK * BLOCK for side in values.shape[:2])
    members = [values[y:rows:BLOCK, x:columns:BLOCK] for y in range(BLOCK) for x in range(BLOCK)]
    steps = np.abs(np.diff(values[::8], axis=1))
    noise = float(np.median(steps[steps >= 0])) if (steps >= 0).any() else 0.0
    return [*extremes, _extremes(np.maximum.reduce(members))[0], _extremes(np.minimum.reduce(members))[1], noise]


def data_range(pixels: np.ndarray, no_data: float | None = None) -> tuple[float, float]:
    """The lowest and highest values, without hot and dead pixels and without what fills the gaps."""
    surveys = np.array([_survey(values) for _, values in _chunks(pixels, no_data)])
    (least, _, low, _, _), (_, most, _, high, noise) = surveys.min(0), surveys.max(0)
    if not high - low > 2 * noise:
        # An even field, or none. Whatever stands out from it is all that there is to see.
        return (least, most) if least <= most else (0.0, 0.0)
    # The nearer the rest is to such a field, the more the outliers count.
    allowed = NOISE_RANGE * noise * max(1, 2 * noise / (high - low - 2 * noise))
    floor, ceiling = low - (high - low), high + (high - low)
    if floor <= least and most <= ceiling:
        return least, most
    for _, values in _chunks(pixels, no_data):
        # A value counts in full up to the limit, and for less and less beyond it.
        low = min(low, _extremes(floor + np.abs(values - floor))[0])
        high = max(high, _extremes(ceiling - np.abs(values - ceiling))[1])
    return min(low, max(least, high - allowed)), max(high, min(most, low + allowed))


def black_and_white(low: float, high: float) -> tuple[float, float]:
    """Data that fills half of a usual range keeps that range. Narrow or negative data is stretched.

    Between those cases both ends move continuously.
    """
    below = max((white for white in USUAL_WHITES if white < high), default=0)
    above = min((white for white in USUAL_WHITES if white >= high), default=high)
    if low == high:
        return min(low, 0), max(above, 0)
    white = min(above, high * min(high / below, 2) if below else 2 * high)
    narrow = 2 - 8 * (high - low) / white if high > 0 else 1
    stretch = min(max(narrow, -10 * low / (high - low), 0), 1)
    return min(low, stretch * low), white + stretch * (high - white)


def to_8_bits(pixels: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Scale (height, width, channel) samples, all channels alike. Missing ones become black."""
    if pixels.dtype == np.uint8:
        return pixels
    black, white = map(float, black_and_white(*data_range(pixels, no_data)))
    scaled = np.empty(pixels.shape, np.uint8)
    for rows, values in _chunks(pixels, no_data):
        scaled[rows] = np.fmin(np.fmax((values - black) * (255 / ((white - black) or 1)), 0), 255).round()
    return scaled
