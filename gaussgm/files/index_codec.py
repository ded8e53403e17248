"""The pandas index of a part that varies with time, as a document."""

import datetime
from typing import Any

import numpy as np

from gaussgm.core.errors import ModelError
from gaussgm.files import label_codec
from gaussgm.files.fields import entries, fields

UNITS = ("s", "ms", "us", "ns")


def _zone(index: Any) -> str | int:
    """A name; or else seconds ahead of UTC, which gives the same instants."""
    return label_codec.zone_name(index.tz) or (int(index[0].utcoffset().total_seconds()) if len(index) else 0)


def encode(index: Any, *, compact: bool) -> dict[str, Any]:
    pandas = label_codec.load_pandas()
    if isinstance(index, pandas.MultiIndex):
        return {"levels": [encode(index.get_level_values(k), compact=compact) for k in range(index.nlevels)]}
    document = {} if index.name is None else {"name": label_codec.encode(index.name)}
    if isinstance(index, pandas.DatetimeIndex):
        document |= {
            "dates": index.asi8 if compact else index.asi8.view(f"M8[{index.unit}]").astype(str).tolist(),
            "unit": index.unit,
        }
        return document | ({} if index.tz is None else {"zone": _zone(index)})
    if isinstance(index, pandas.TimedeltaIndex):
        return document | {"durations": index.asi8, "unit": index.unit}
    if isinstance(index, pandas.PeriodIndex):
        return document | {"periods": index.asi8, "freq": index.freqstr}
    return document | {"labels": label_codec.encode_all(index.tolist())}


def _times(document: dict[str, Any], key: str, kind: str) -> Any:
    if fields(document, "the index", (key, "unit"), ("name", "zone"))["unit"] not in UNITS:
        raise ValueError(f"its unit must be one of {UNITS}")
    index, zone = (
        label_codec.load_pandas().Index(np.array(document[key], f"{kind}[{document['unit']}]")),
        document.get("zone"),
    )
    if zone is None:
        return index
    return index.tz_localize("UTC").tz_convert(
        zone if type(zone) is str else datetime.timezone(datetime.timedelta(0, zone))
    )


def _level(document: Any) -> Any:
    pandas = label_codec.load_pandas()
    if "dates" in document:
        index = _times(document, "dates", "datetime64")
    elif "durations" in document:
        index = _times(document, "durations", "timedelta64")
    elif "periods" in document:
        fields(document, "the index", ("periods", "freq"), ("name",))
        index = pandas.PeriodIndex.from_ordinals(np.array(document["periods"], np.int64).ravel(), freq=document["freq"])
    else:
        labels = label_codec.decode_all(fields(document, "the index", ("labels",), ("name",))["labels"], "labels")
        index = pandas.Index(labels, tupleize_cols=False)
    index.name = label_codec.decode(document.get("name"))
    return index


def decode(document: Any, name: str) -> Any:
    try:
        if "levels" not in document:
            return _level(document)
        levels = entries(fields(document, "the index", ("levels",))["levels"], "levels")
        return label_codec.load_pandas().MultiIndex.from_arrays(list(map(_level, levels)))
    except (TypeError, ValueError, OverflowError, KeyError, AttributeError) as error:
        raise ModelError(f"the index of {name} is not usable: {error}") from None
