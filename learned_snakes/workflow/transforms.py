"""The transforms before and after the inferer. They use the keys ``image``, ``pred`` and ``result``."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import SaveImaged, Transform

from learned_snakes.io.files import write_bytes, write_json
from learned_snakes.io.find import single_source
from learned_snakes.io.nifti import mask_image, write_nifti
from learned_snakes.io.read import read_ct
from learned_snakes.io.scan import Source
from learned_snakes.report.measurements import measure
from learned_snakes.report.mesh import write_meshes
from learned_snakes.report.pictures import evolution_picture, overlay
from learned_snakes.workflow.results import MASK, PICTURE, ResultFolder


class LoadScand(Transform):
    """Turn ``image`` (a path, ``Source`` or ``Scan``) into a MetaTensor (1, X, Y, Z) of the stored voxels, uncopied."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        source = data["image"]
        if isinstance(source, str | Path):
            source = single_source(Path(source))
        scan = read_ct(source) if isinstance(source, Source) else source
        meta = {"spatial_shape": scan.voxels.shape, "original_affine": scan.affine, "original_channel_dim": 0}
        image = MetaTensor(scan.volume.data[None], torch.as_tensor(scan.affine), meta)
        return {**data, "image": image, "source": source, "header": scan.header, "note": scan.note}


class Measured(Transform):
    """Put the status, measurements and doubts in ``result``, which MONAI Label returns as its reply."""

    def __init__(self, organ: str = "spleen") -> None:
        self.organ = organ

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        pred = data["pred"]
        result = measure(pred.meta["segmentation"], pred.as_tensor()[0], self.organ)
        return {**data, "result": {**result, "note": data.get("note", "")}}


class SaveResultd(SaveImaged):
    """Write a scan's mask, overlay, any meshes and pictures, and last its record.

    It is a ``SaveImaged`` because MONAI Label leaves those out, and so writes nothing on the server.
    """

    def __init__(self, folder: ResultFolder, window: Sequence[float]) -> None:
        super().__init__("pred")
        del self.saver
        self._folder, self.window = folder, window

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        name, result, mask = data["source"].name, data["pred"].meta["segmentation"], data["pred"].as_tensor()[0]
        folder, provenance = self._folder, data.get("provenance", {"input": None})
        folder.retire(name, provenance)
        write_bytes(folder.preview(name), overlay(result, mask, self.window))
        write_nifti(folder.file(name, MASK), mask_image(mask.cpu().numpy(), result.scan.affine, data["header"]))
        if data["result"]["status"] == "ok":
            write_meshes([folder.file(name, ending) for ending in folder.meshes], result)
            if folder.picture:
                write_bytes(folder.file(name, PICTURE), evolution_picture(result, self.window))
        record = {"name": name, **data["result"], "input": str(data["source"]), "provenance": provenance}
        write_json(folder.file(name, ".json"), record)
        return {**data, "result": record}
