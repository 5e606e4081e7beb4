import datetime
import io
import select
import socket

import c2pa
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import ExifTags, Image, PngImagePlugin
from support import photo, saved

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


def signed(jpeg, kind, remote_url=None):
    """Signed under a certificate authority that exists for this test alone."""
    keys, now = [ec.generate_private_key(ec.SECP256R1()) for _ in range(2)], datetime.datetime.now(datetime.UTC)
    names = [x509.Name.from_rfc4514_string(f"CN={name},O={name}") for name in ("Test signer", "Test root")]
    chain = b""
    for key, name, root in zip(keys, names, (False, True), strict=True):
        day = datetime.timedelta(1)
        builder = x509.CertificateBuilder(names[1], name, key.public_key(), 1 + root, now - day, now + day)
        for extension in (
            x509.BasicConstraints(root, None),
            x509.KeyUsage(True, False, False, False, False, root, False, False, False),
            x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION]),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(keys[1].public_key()),
        ):
            builder = builder.add_extension(extension, critical=False)
        chain += builder.sign(keys[1], hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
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
    assert found == {"c2pa": summary, "declares_ai": ai}


def test_a_remote_manifest_is_never_fetched(detector):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/manifest.c2pa"
        file = signed(saved(PHOTO, "JPEG"), "digitalCapture", url)
        file = file[:2] + b"\xff\xeb\0\4--" + file[2:]  # a segment of the kind that holds one, so that it is looked for
        assert detector.classify(file)["provenance"] == {}
        assert not select.select([server], [], [], 0)[0]
