"""Three-plane pictures of a result, drawn without a display."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from learned_snakes.geometry.downsample import windowed
from learned_snakes.geometry.surface import boundary
from learned_snakes.geometry.volume import Volume, occupied_box, transform_points
from learned_snakes.segmentation import Segmentation

# Each panel's rightward and downward directions in RAS, as radiologists view them: axial, coronal, sagittal.
PANELS = np.array([[[-1, 0, 0], [0, -1, 0]], [[-1, 0, 0], [0, 0, -1]], [[0, -1, 0], [0, 0, -1]]], np.float32)
OUTLINE, MOVING = (255, 214, 0), (0, 150, 255)
MIN_WIDTH_MM = 260


@dataclass(frozen=True)
class Planes:
    """Three square panels, side by side, through one point."""

    centre: np.ndarray
    pitch: float
    size: int

    @staticmethod
    def of(result: Segmentation, size: int) -> "Planes":
        """Through the organ's deep middle, or through the middle of a scan that has none."""
        field = result.field
        if field is None:
            box = result.scan.grid.box
            return Planes(box.centre, float((box.high - box.low).max()) / size, size)
        cells = field.grid.to_world((field.data[::2, ::2, ::2] >= 0.7 * field.data[::2, ::2, ::2].max()).nonzero() * 2)
        centre = np.array(
            cells[(cells - cells.mean(0)).norm(dim=1).argmin()].tolist()
        )  # a crescent's mean lies outside it
        box = occupied_box(field)
        return Planes(centre, max(MIN_WIDTH_MM, 2.2 * float(np.abs(box.corners - centre).max())) / size, size)

    def points(self, device: torch.device) -> Tensor:
        """Each pixel's position, (3, rows, columns, 3)."""
        steps = (torch.arange(self.size, device=device) - self.size / 2) * self.pitch
        right, down = steps.new_tensor(PANELS)[:, :, None, None].unbind(1)
        return steps.new_tensor(self.centre) + steps[:, None] * right + steps[:, None, None] * down

    def grey(self, scan: Volume, window: Sequence[float]) -> Tensor:
        """The scan as RGB bytes (3, rows, columns, 3)."""
        points, (low, high) = self.points(scan.data.device), window
        grey = (windowed(scan.nearest(points), window) - low) * (255 / (high - low)) * scan.grid.contains(points)
        return grey.byte()[..., None].repeat(1, 1, 1, 3)


def _side_by_side(panels: Tensor) -> Image.Image:
    return Image.fromarray(torch.cat(list(panels), 1).cpu().numpy())


def _encoded(picture: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, quality=80, subsampling=0)
    return buffer.getvalue()


def overlay(result: Segmentation, mask: Tensor, window: Sequence[float]) -> bytes:
    """A JPEG of the scan with the mask's outline."""
    planes = Planes.of(result, 200)
    panels, points = planes.grey(result.scan, window), planes.points(mask.device)
    inside = result.scan.holding(mask).nearest(points).bool() & result.scan.grid.contains(points)
    panels[torch.cat([boundary(panel) for panel in inside.split(1)])] = panels.new_tensor(OUTLINE)
    return _encoded(_side_by_side(panels), "JPEG")


def evolution_picture(result: Segmentation, window: Sequence[float]) -> bytes:
    """A PNG with a row for the start and for each iteration, which shows the ray ends that lie in each plane."""
    planes, rows = Planes.of(result, 400), []
    background = _side_by_side(planes.grey(result.scan, window))
    first = result.readings[0]
    moments = [("start", first.rays.ends, first.steps)]
    moments += [(f"iteration {k}", r.moved.ends, r.steps) for k, r in enumerate(result.readings, 1)]
    for title, ends, steps in moments:
        row = background.copy()
        draw = ImageDraw.Draw(row)
        offsets = transform_points(result.to_world, ends).view(-1, 3).cpu().numpy() - planes.centre
        settled = (steps.abs() < 0.7 * steps.abs().max()).flatten().cpu().numpy()
        for panel, axes in enumerate(PANELS):
            pixels = offsets @ axes.T / planes.pitch + planes.size / 2
            near = (np.abs(offsets @ np.cross(*axes)) < 1) & ((pixels >= 0) & (pixels < planes.size)).all(1)
            for colour, chosen in ((MOVING, ~settled), (OUTLINE, settled)):
                draw.point((pixels[near & chosen] + [panel * planes.size, 0]).ravel().tolist(), colour)
        draw.text((8, 6), title, "white", font_size=18, stroke_width=2, stroke_fill="black")
        rows.append(np.asarray(row))
    return _encoded(Image.fromarray(np.concatenate(rows)), "PNG")
