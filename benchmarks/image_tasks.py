"""Tasks made of patches of scikit-learn's two sample photographs, with shapes drawn on some.

The photographs are by danielbuechele and vultilion on Flickr, under CC BY 2.0. Training and test
patches come from different strips of them, so that they share no pixel.
"""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_images

STRIP = 80
COLOURS = np.array([[230, 40, 40], [40, 200, 60], [50, 80, 240]])
# Each says how far a point lies from the middle of the shape, where its edge is at about one.
SHAPES = [
    lambda u, v: np.hypot(u, v),
    lambda u, v: np.maximum(abs(u), abs(v)) / 0.85,
    lambda u, v: np.maximum(v, 0.87 * abs(u) - v / 2) / 0.65,
    lambda u, v: np.maximum(np.maximum(abs(u), abs(v)) / 1.15, np.minimum(abs(u), abs(v)) / 0.4),
    lambda u, v: np.maximum(abs(u) / 1.5, abs(v) / 0.3),
]
DISC, SQUARE, BAR = 0, 1, 4


@cache
def photographs():
    return load_sample_images().images


class Patch:
    """A random square of a photograph. Places and radii are shares of its side."""

    def __init__(self, rng, side, is_test):
        self.rng, self.side, photo = rng, side, rng.integers(2)
        whole = photographs()[photo]
        top = rng.integers(len(whole) - side)
        left = STRIP * (2 * rng.integers(4) + is_test) + rng.integers(STRIP - side)
        self.region = 3 * photo + 3 * top // (len(whole) - side)
        self.pixels = whole[top : top + side, left : left + side].astype(float)
        self.down, self.right = (np.indices((side, side)) + 0.5) / side

    def draw(self, shape, place, radius, colour=None, angle=0.0):
        right, down = (self.right - place[0]) / radius, (self.down - place[1]) / radius
        cos, sin = np.cos(angle), np.sin(angle)
        distance = SHAPES[shape](cos * right + sin * down, cos * down - sin * right)
        cover = np.clip(0.5 + (1 - distance) * radius * self.side, 0, 1)[..., None]
        colour = COLOURS[self.rng.integers(3) if colour is None else colour]
        self.pixels += cover * (colour + self.rng.normal(0, 15, 3) - self.pixels)

    def anywhere(self):
        return self.rng.uniform(0.18, 0.82, 2)

    def apart(self, count, cells):
        """Return places in different cells of a grid."""
        chosen = np.c_[np.divmod(self.rng.permutation(cells**2)[:count], cells)]
        return (chosen + self.rng.uniform(0.35, 0.65, chosen.shape)) / cells


def region(patch, rng):
    """Which third of which photograph."""
    return patch.region


def blur(patch, rng):
    """Sharp, or one of two slight blurs."""
    level = rng.integers(3)
    patch.pixels = gaussian_filter(patch.pixels, [0, 0.5, 0.9][level], axes=(0, 1))
    return level


def grain(patch, rng):
    """One of four strengths of noise."""
    level = rng.integers(4)
    patch.pixels += rng.normal(0, [4, 7, 11, 16][level], patch.pixels.shape)
    return level


def stripes(patch, rng):
    """Faint stripes in one of twelve directions."""
    direction = rng.integers(12)
    angle = np.pi * (direction + rng.uniform(-0.4, 0.4)) / 12
    along = np.cos(angle) * patch.right + np.sin(angle) * patch.down
    patch.pixels += 12 * np.sin(2 * np.pi * (rng.uniform(4, 8) * along + rng.random()))[..., None]
    return direction


def tint(patch, rng):
    """Which channel is dimmed."""
    channel = rng.integers(3)
    patch.pixels[..., channel] *= 0.8
    return channel


def shape(patch, rng):
    """Which of four shapes, anywhere and in any colour."""
    kind = rng.integers(4)
    patch.draw(kind, patch.anywhere(), rng.uniform(0.12, 0.2), angle=rng.uniform(-0.3, 0.3))
    return kind


def odd_one(patch, rng):
    """The colour of the one bar among four discs and squares."""
    colour, (first, *others) = rng.integers(3), patch.apart(5, 3)
    for place in others:
        patch.draw(rng.choice([DISC, SQUARE]), place, 0.09)
    patch.draw(BAR, first, 0.12, colour, rng.uniform(0, np.pi))
    return colour


def quadrant(patch, rng):
    """Which quarter holds the middle of a disc."""
    place = patch.anywhere()
    patch.draw(DISC, place, 0.12)
    return (place > 0.5) @ [1, 2]


def position(patch, rng):
    """Both coordinates of a disc."""
    place = patch.anywhere()
    patch.draw(DISC, place, rng.uniform(0.08, 0.16))
    return place


def radius(patch, rng):
    size = rng.uniform(0.1, 0.2)
    patch.draw(DISC, patch.anywhere(), size)
    return size


def angle(patch, rng):
    turn = rng.uniform(-0.6, 0.6)
    patch.draw(BAR, patch.anywhere(), 0.2, angle=turn)
    return turn


def count(patch, rng):
    places = patch.apart(rng.integers(10), 4)
    for place in places:
        patch.draw(DISC, place, rng.uniform(0.05, 0.08))
    return len(places)


def brightness(patch, rng):
    """The mean pixel, on top of a billion."""
    patch.pixels *= rng.uniform(0.5, 1)
    return 1e9 + patch.pixels.mean()


def focus(patch, rng):
    """The width of a blur."""
    width = rng.uniform(0.3, 1.5)
    patch.pixels = gaussian_filter(patch.pixels, width, axes=(0, 1))
    return width


CLASSES = [region, blur, grain, stripes, tint, shape, odd_one, quadrant]
NUMBERS = [position, radius, angle, count, brightness, focus]


def make(task, n_images, side, seed, is_test=False):
    """Return uint8 images of shape (n_images, side, side, 3), and their targets."""
    rng, images, targets = np.random.default_rng([seed, is_test]), [], []
    for _ in range(n_images):
        patch = Patch(rng, side, is_test)
        targets.append(task(patch, rng))
        images.append(patch.pixels.round().clip(0, 255).astype(np.uint8))
    return np.array(images), np.array(targets)
