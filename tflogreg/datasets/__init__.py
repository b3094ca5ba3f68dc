"""Classification data sets from a name, a folder of images, an .npz file or arrays."""

from tflogreg.datasets.data import Data, from_arrays
from tflogreg.datasets.decoding.images import ImageFormat
from tflogreg.datasets.sources import Source, load
from tflogreg.datasets.splits import stratified_split

__all__ = ["Data", "ImageFormat", "Source", "from_arrays", "load", "stratified_split"]
