"""The sizes of ResNet-50's trainable tensors."""


def tensor_lengths() -> list[int]:
    """In elements, from the first layer to the last."""

    def convolution(inputs: int, outputs: int, kernel: int) -> list[int]:
        """Its weights, and the scale and shift of its batch normalisation."""
        return [inputs * outputs * kernel**2, outputs, outputs]

    channels = 64
    lengths = convolution(3, channels, 7)
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            lengths += (
                convolution(channels, width, 1)
                + convolution(width, width, 3)
                + convolution(width, 4 * width, 1)
            )
            if block == 0:
                lengths += convolution(channels, 4 * width, 1)
            channels = 4 * width
    classes = 1000
    return [*lengths, channels * classes, classes]
