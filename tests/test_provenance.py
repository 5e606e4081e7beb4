import datetime
import html
import io
import select
import socket
import time

import c2pa
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import ExifTags, Image, PngImagePlugin
from support import CASES, REALS, photo, saved

from edge_daemon import Detector
from edge_daemon.errors import ConfigError
from edge_daemon.imaging import manifests

PHOTO = photo("coffee")
IPTC = "http://cv.iptc.org/newscodes/digitalsourcetype/"
PARAMETERS = "a cup of café\nSteps: 20, Sampler: Euler a, CFG scale: 7, Seed: 1"


def png_with(key, text):
    info = PngImagePlugin.PngInfo()
    info.add_text(key, text)
    return saved(PHOTO, pnginfo=info)


def declared(detector, file, plain):
    """What the file declares, after checking that it does not move the score."""
    reply, expected = detector.classify(file), detector.classify(plain)
    assert (reply["p_fake"], expected["provenance"]) == (expected["p_fake"], {})
    return reply["provenance"]


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
@pytest.mark.parametrize(("kind", "ai"), [("trainedAlgorithmicMedia", True), ("digitalCapture", False)])
def test_iptcs_digital_source_type(detector, format, kind, ai):
    xmp = f'<x:xmpmeta><rdf:Description Iptc4xmpExt:DigitalSourceType="{IPTC}{kind}"/></x:xmpmeta>'.encode()
    found = declared(detector, saved(PHOTO, format, xmp=xmp), saved(PHOTO, format))
    assert found == {"digital_source_type": kind, "declares_ai": ai}


@pytest.mark.parametrize(
    ("key", "text", "software"),
    [("parameters", PARAMETERS, "Stable Diffusion web UI"), ("prompt", '{"3": {"class_type": "KSampler"}}', "ComfyUI")],
)
def test_the_text_of_a_front_end(detector, key, text, software):
    found = declared(detector, png_with(key, text), saved(PHOTO))
    assert found == {"generator": {"software": software, "text": text}, "declares_ai": True}


def test_the_web_uis_exif_comment(detector):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = b"UNICODE\0" + PARAMETERS.encode("utf-16-be")
    found = declared(detector, saved(PHOTO, "JPEG", exif=exif), saved(PHOTO, "JPEG"))
    assert found["generator"]["text"] == PARAMETERS


def test_other_text_declares_nothing(detector):
    assert declared(detector, png_with("Comment", "Steps: up to the temple"), saved(PHOTO)) == {}


def signed(jpeg, kind, remote_url=None, anchors=None, seconds=86_400):
    """Signed under a certificate authority that exists for this test alone."""
    keys, now = [ec.generate_private_key(ec.SECP256R1()) for _ in range(2)], datetime.datetime.now(datetime.UTC)
    names = [x509.Name.from_rfc4514_string(f"CN={name},O={name}") for name in ("Test signer", "Test root")]
    chain = b""
    for key, name, root in zip(keys, names, (False, True), strict=True):
        day, life = datetime.timedelta(1), datetime.timedelta(seconds=86_400 if root else seconds)
        builder = x509.CertificateBuilder(names[1], name, key.public_key(), 1 + root, now - day, now + life)
        for extension in (
            x509.BasicConstraints(root, None),
            x509.KeyUsage(True, False, False, False, False, root, False, False, False),
            x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION]),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(keys[1].public_key()),
        ):
            builder = builder.add_extension(extension, critical=False)
        chain += (last := builder.sign(keys[1], hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    if anchors:
        anchors.write_bytes(b"The test root\r\n" + last.replace(b"\n", b"\r\n"))
    signer = c2pa.Signer.from_callback(
        lambda data: keys[0].sign(data, ec.ECDSA(hashes.SHA256())), c2pa.C2paSigningAlg.ES256, chain.decode()
    )
    actions = {"actions": [{"action": "c2pa.created", "digitalSourceType": IPTC + kind}]}
    builder, out = c2pa.Builder({"assertions": [{"label": "c2pa.actions", "data": actions}]}), io.BytesIO()
    if remote_url:
        builder.set_remote_url(remote_url)
        builder.set_no_embed()
    builder.sign(signer, "image/jpeg", io.BytesIO(jpeg), out)
    return out.getvalue()


@pytest.mark.parametrize(("kind", "ai"), [("trainedAlgorithmicMedia", True), ("digitalCapture", False)])
def test_a_cameras_signature_is_no_sign_of_ai(detector, kind, ai):
    found = declared(detector, signed(jpeg := saved(PHOTO, "JPEG"), kind), jpeg)
    summary = {"signer": "Test signer", "validation": "Valid", "digital_source_types": [kind]}
    summary |= {"trusted": False, "problems": ["signingCredential.untrusted"]}
    assert found == {"c2pa": summary, "declares_ai": ai}


def test_a_remote_manifest_is_never_fetched(detector):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/manifest.c2pa"
        file = signed(saved(PHOTO, "JPEG"), "digitalCapture", url)
        file = file[:2] + b"\xff\xeb\0\4--" + file[2:]  # a segment of the kind that holds one, so that it is looked for
        assert detector.classify(file)["provenance"] == {}
        assert not select.select([server], [], [], 0)[0]


def test_only_a_listed_signer_is_trusted(folder):
    ours, theirs = (
        signed(saved(PHOTO, "JPEG"), "digitalCapture", anchors=each) for each in (folder / "list.pem", None)
    )
    with Detector(in_memory=True, trust_list=folder / "list.pem") as library:
        found = [library.classify(file)["provenance"]["c2pa"] for file in (ours, theirs)]
    assert [(each["trusted"], each["validation"]) for each in found] == [(True, "Trusted"), (False, "Valid")]
    with pytest.raises(ConfigError, match="no certificate"):
        Detector(in_memory=True, trust_list=REALS[0])


def test_an_expired_certificate_is_told_from_tampering(detector):
    jpeg = saved(PHOTO, "JPEG")
    expired, sound = signed(jpeg, "digitalCapture", seconds=4), signed(jpeg, "digitalCapture")
    time.sleep(5)
    tampered = sound.replace(b"JFIF\0\1\1\0\0\1", b"JFIF\0\1\1\0\0\2")
    found = [detector.classify(file)["provenance"]["c2pa"] for file in (expired, tampered)]
    assert [each["validation"] for each in found] == ["Expired", "Invalid"]
    assert "assertion.dataHash.mismatch" in found[1]["problems"]


def test_without_the_extra_a_manifest_is_reported_as_unread(detector, monkeypatch):
    monkeypatch.setattr(manifests, "HAS_C2PA", False)
    found = detector.classify(signed(saved(PHOTO, "JPEG"), "trainedAlgorithmicMedia"))["provenance"]["c2pa"]
    assert (found["validation"], "'c2pa' extra" in found["problems"][0]) == ("Unread", True)


def commented(text, encoding=None, **tags):
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: value for name, value in tags.items()})
    if encoding:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = b"UNICODE\0" + text.encode(encoding)
    else:  # Fooocus puts it, bare, among the main tags
        exif[ExifTags.Base.UserComment] = text
    return saved(PHOTO, "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("file", "software"),
    [
        (CASES / "comfy-exif.webp", "ComfyUI"),
        (CASES / "comfy-with-parameters.png", "ComfyUI"),
        (CASES / "a1111-le.jpg", "Stable Diffusion web UI"),
        (commented('{\n  "sui_image_params": {"steps": 20}}', "utf-16-le"), "SwarmUI"),
        (commented('{"prompt": "a cup", "sampler": "dpmpp_2m"}', Software="Fooocus v2.5.5"), "Fooocus"),
        (commented(PARAMETERS, Software="Fooocus v2.5.5"), "Fooocus"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_tool_as_it_really_writes(detector, file, software):
    found = detector.classify(file)["provenance"]
    assert (found["generator"]["software"], found["declares_ai"]) == (software, True)


def test_chinas_label(detector):
    label = '{"Label":"1","ContentProducer":"example"}'
    packets = (f"<TC260:AIGC>{label}</TC260:AIGC>", f'<rdf:Description TC260:AIGC="{html.escape(label)}"/>')
    for file in (CASES / "aigc-label.png", *(saved(PHOTO, "JPEG", xmp=xmp.encode()) for xmp in packets)):
        expected = {"gb_45438": {"label": "generated", "producer": "example"}, "declares_ai": True}
        assert detector.classify(file)["provenance"] == expected


def test_a_file_that_declares_ai_is_never_real():
    with Detector(in_memory=True, miss_rate="50%") as library:
        assert library.classify(saved(PHOTO))["verdict"] == "real"
        reply = library.classify(png_with("parameters", PARAMETERS))
    assert (reply["verdict"], reply["reason"]) == ("unsure", "declared_ai")
