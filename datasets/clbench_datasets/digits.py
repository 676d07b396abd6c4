"""scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), which need no download."""

import numpy as np

from clbench.data import ClassOptions, ClassSplit, Copy, Entry, Source


class DigitsSource(Source):
    name = title = "digits"
    shape = (1, 8, 8)
    class_count = 10
    class_names = tuple("0123456789")
    test_share = 1 / 4
    advice = "They come with scikit-learn, so leave out --from."

    def find(self, folder: Entry) -> None:
        return None

    def bundled(self) -> Copy:
        from sklearn.datasets import load_digits

        values, labels = load_digits(return_X_y=True)
        pixels = np.rint(values * 255 / 16).astype(np.uint8).reshape(-1, 8, 8, 1)
        return {"all": zip(labels.tolist(), pixels, strict=True)}


class Digits(ClassSplit[ClassOptions]):
    """scikit-learn's 8×8 digits: 5 tasks of 2 classes, with no download."""

    sources = (DigitsSource(),)
    usual_task_count = 5
    backbone = "mlp"
