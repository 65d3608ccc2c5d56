"""Transforms with random arguments, for property tests."""

import lit_aug.transforms as T


def exact_step(rng):
    mode, fill = rng.choice(["constant", "constant", "edge", "reflect", "symmetric"]), rng.choice([0, 128])
    return rng.choice(
        [
            T.RandomHorizontalFlip(),
            T.RandomVerticalFlip(),
            T.CenterCrop((rng.randint(5, 60), rng.randint(5, 60))),
            T.Pad([rng.randint(0, 9) for _ in range(4)], fill, mode),
            T.RandomCrop((rng.randint(5, 50), rng.randint(5, 70)), rng.randint(0, 5), True, fill, mode),
            T.RandomAffine(0, (0.3, 0.3), fill=fill, p=0.7),
        ]
    )


def any_step(rng):
    mode = rng.choice(["bilinear"] * 4 + ["bicubic", "nearest"])
    return rng.choice(
        [
            exact_step(rng),
            exact_step(rng),
            T.Resize((rng.randint(5, 90), rng.randint(5, 90)), mode, antialias=rng.random() < 0.8),
            T.RandomResizedCrop(rng.randint(5, 70), interpolation=mode),
            T.RandomRotation(180, mode, fill=rng.choice([0, (9, 99, 199)]), p=0.7),
            T.RandomAffine(rng.choice([0, 30]), (0.2, 0.2), (0.3, 2), None, mode, p=0.7),
            T.ColorJitter(0.5, 0.5, 0.5, 0.2, p=0.7),
            T.RandomErasing(value=64),
        ]
    )


def volume_step(rng):
    sides, mode = [rng.randint(5, 30) for _ in range(3)], rng.choice(["constant", "constant", "edge", "reflect"])
    return rng.choice(
        [
            T.RandomFlip((0, 1, 2)),
            T.RandomQuarterTurn(axes=rng.sample(range(3), 2)),
            T.RandomCrop(sides, rng.randint(0, 3), True, 0, mode),
            T.Resize(sides),
            T.RandomResizedCrop(sides),
            T.RandomAffine(rng.choice([0, 40]), (0.2, 0.2, 0.2), (0.3, 2), p=0.7),
        ]
    )
