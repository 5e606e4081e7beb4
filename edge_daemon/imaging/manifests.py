"""Reading a C2PA manifest, offline: who signed it, whether they are trusted, and what is wrong with it."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from ..errors import ConfigError

HAS_C2PA = find_spec("c2pa") is not None
SOURCE_TYPE = re.compile(r"digitalsourcetype/(\w{1,60})", re.IGNORECASE)

_OFFLINE = {"remote_manifest_fetch": False, "ocsp_fetch": False}
_UNTRUSTED, _EXPIRED = "signingCredential.untrusted", "signingCredential.expired"
_QUOTED = 300


def trust_list(path: Path | None) -> str:
    """The certificates of the `trust_list` setting."""
    if not path:
        return ""
    if not HAS_C2PA:
        raise ConfigError("the trust_list setting needs the 'c2pa' extra")
    try:
        text = path.read_text("utf-8", "replace")
    except OSError as error:
        raise ConfigError(f"trust_list is {path}, which cannot be read: {error.strerror}") from None
    if not (found := re.findall(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", text)):
        raise ConfigError(f"trust_list is {path}, which holds no certificate in PEM")
    return "\n".join(found) + "\n"


def read(kind: str, file: IO[bytes], trust: str) -> dict[str, Any]:
    """For a file that has a manifest. Anyone can put any name into a certificate, so `trusted` matters most."""
    if not HAS_C2PA:
        return {"validation": "Unread", "trusted": False, "problems": ["reading it needs the 'c2pa' extra"]}
    import c2pa

    settings = {"verify": _OFFLINE} | ({"trust": {"trust_anchors": trust}} if trust else {})
    try:
        with c2pa.Context.from_dict(settings) as context, c2pa.Reader(kind, file, context=context) as reader:
            store = json.loads(reader.json())
        active = store["manifests"][store["active_manifest"]]
    except (c2pa.C2paError, KeyError, ValueError) as error:
        return {"validation": "Unread", "trusted": False, "problems": [str(error)[:_QUOTED]]}
    problems = sorted({str(each.get("code"))[:_QUOTED] for each in store.get("validation_status", ())})[:10]
    assertions = json.dumps([manifest.get("assertions") for manifest in store["manifests"].values()])
    state = store.get("validation_state", "Unknown")
    return {
        "signer": str(active.get("signature_info", {}).get("issuer", ""))[:_QUOTED],
        "trusted": state == "Trusted",
        "validation": "Expired" if _EXPIRED in problems and set(problems) <= {_EXPIRED, _UNTRUSTED} else state,
        "problems": problems,
        "digital_source_types": sorted(set(SOURCE_TYPE.findall(assertions)))[:10],
    }
