"""Classify images: scikit-learn's 8x8 digits (Alpaydin and Kaynak, 1998), or an .npz file's."""

from report import run
from sklearn.datasets import load_digits

from sktorch_tab import ImageClassifier


def digits():
    data = load_digits()
    return data.images, data.target


def draw(ax, image):
    grey = image.mean(0 if image.shape[0] <= 4 else 2) if image.ndim == 3 else image
    ax.imshow(grey, cmap="gray_r")


def main(argv=None):
    run("images", __doc__, ImageClassifier(random_state=0), digits, draw, argv)


if __name__ == "__main__":
    main()
