"""The built-in benchmarks. Each is a plugin that uses the public API alone."""

DEMO = "digits"  # what `clbench run` trains on when no dataset is named
# The papers' names, where they are not ours in capitals.
TITLES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "cifar100_sc": "CIFAR-100 Superclass",
    "cifar100_sc_scrambled": "CIFAR-100 Superclass, scrambled",
    "cub200": "CUB-200",
    "digits": "Digits",
    "fashion_mnist": "Fashion-MNIST",
    "five_datasets": "5-Dataset",
    "imagenet_r": "ImageNet-R",
    "miniimagenet": "MiniImageNet",
    "permuted_mnist": "Permuted MNIST",
    "rotated_mnist": "Rotated MNIST",
    "tinyimagenet": "TinyImageNet",
}
