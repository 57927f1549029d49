"""The paper's modified DeepLabv3+: a stride-1 first convolution and output stride 8."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from monai.networks.nets import ResNet
from monai.utils import look_up_option
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Design:
    """A backbone, and the size of the head that suits it."""

    block: str
    depths: Sequence[int]
    pretrained: str
    rates: Sequence[int]
    pyramid_width: int
    skip_width: int
    decoder_width: int


BACKBONES = {
    "resnet18": Design("basic", (2, 2, 2), "timm/resnet18.a1_in1k", (2, 4), 64, 24, 40),
    "resnet50": Design("bottleneck", (3, 4, 6, 3), "timm/resnet50.a1_in1k", (6, 12, 18), 256, 48, 256),
}


def _unit(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False)
    if dilation > 1:  # outer taps start at zero: on small crops they see only padding, and would stay random
        conv.weight.data *= functional.pad(conv.weight.new_ones(1, 1), (1, 1, 1, 1))
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class DeepLabV3Plus(nn.Module):
    """Slices (N, 3, H, W) in 0..1 to logits (N, ``out_channels``, H, W).

    Args:
        backbone: ``resnet18`` (its first three stages) or ``resnet50`` (all four, the last one dilated).
        out_channels: the organ; then, if there is room, "this slice is mirrored" and the neighbouring organs.
    """

    def __init__(self, backbone: str = "resnet18", out_channels: int = 6) -> None:
        super().__init__()
        design = look_up_option(backbone, BACKBONES)
        self.pretrained, self.out_channels = design.pretrained, out_channels
        widths = [64, 128, 256, 512] if len(design.depths) == 4 else [64, 128, 256, 1]
        depths = [*design.depths, 1][:4]
        resnet = ResNet(design.block, depths, widths, spatial_dims=2, feed_forward=False, bias_downsample=False)
        for module in resnet.layer4.modules():
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
                if module.kernel_size == (3, 3):
                    module.dilation = module.padding = (2, 2)
        early = ["conv1", "bn1", "maxpool", "act", "layer1"]
        late = [f"layer{stage}" for stage in range(2, len(design.depths) + 1)]
        self.early, self.late = (
            nn.Sequential(OrderedDict((name, getattr(resnet, name)) for name in names)) for names in (early, late)
        )
        expansion, width = 4 if design.block == "bottleneck" else 1, design.pyramid_width
        deep = widths[len(design.depths) - 1] * expansion
        self.pyramid = nn.ModuleList([_unit(deep, width), *(_unit(deep, width, 3, rate) for rate in design.rates)])
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(deep, width, 1), nn.ReLU())
        self.project = _unit(width * (len(self.pyramid) + 1), width)
        self.skip = _unit(64 * expansion, design.skip_width)
        self.decoder = nn.Sequential(
            _unit(width + design.skip_width, design.decoder_width, 3),
            _unit(design.decoder_width, design.decoder_width, 3),
        )
        self.head = nn.Conv2d(design.decoder_width, out_channels, 1)
        self.head.state_dict()["bias"].fill_(-3.0)  # most of a slice is background

    def load_imagenet(self) -> None:
        """Start the backbone from ImageNet weights, downloaded from Hugging Face on first use."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(self.pretrained, "model.safetensors"))
        for part in (self.early, self.late):
            part.load_state_dict({key: weights[key] for key in part.state_dict()})

    def forward(self, slices: Tensor) -> Tensor:
        shallow = self.early((slices * 4 - 2).contiguous(memory_format=torch.channels_last))
        deep = self.late(shallow)
        branches = [branch(deep) for branch in self.pyramid]
        branches.append(self.pooled(deep).expand_as(branches[0]).contiguous(memory_format=torch.channels_last))
        context = functional.interpolate(self.project(torch.cat(branches, 1)), shallow.shape[2:], mode="bilinear")
        logits = self.head(self.decoder(torch.cat([context, self.skip(shallow)], 1)))
        return functional.interpolate(logits, slices.shape[2:], mode="bilinear")
