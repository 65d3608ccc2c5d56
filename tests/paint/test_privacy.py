"""What the server gives out, and to whom."""

import http.client
import io
import itertools
import json
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow


def ask(address, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


def first(address):
    return "/paint/photo/" + json.loads(ask(address, "/paint/start")[1])["first"]["key"]


@pytest.mark.parametrize("name", ["model.ckpt", "notes.doc", "album/neighbour.png", "album/first.png", "../server.py"])
def test_no_file_is_served(address, folder, name):
    whole = str(folder / name)
    paths = [name, whole, "../" * 20 + whole[1:], name.replace("/", "%2F")]
    for start, path in itertools.product(["/", "/?name=", "/paint/", "/paint/photo/"], paths):
        assert ask(address, start + path)[0] == 404, start + path


def test_the_commands_photograph_goes_out_without_its_metadata(address, folder):
    sent = ask(address, f"{first(address)}/pixels")[1]
    assert b"a private remark" in (folder / "album/first.png").read_bytes()
    assert b"a private remark" not in sent
    assert np.array_equal(Image.open(io.BytesIO(sent)), Image.open(folder / "album/first.png").convert("RGB"))
    assert b"album" not in ask(address, "/paint/start")[1]


def test_only_the_page_is_answered(address):
    assert ask(address, "/", Host="localhost")[0] == 200
    for path in ("/", "/paint/start"):
        assert ask(address, path, Host="another.example")[0] == 403
    for path in ("/docs", "/openapi.json", "/paint/docs", "/paint/openapi.json"):
        assert ask(address, path)[0] == 404
    for path in ("/paint/photo?name=a.png", "/paint/hints?name=a.csv"):
        assert ask(address, path, "POST")[0] == 405


def test_other_sites_and_the_cache_get_nothing(address):
    for path in ("/", "/main.js", f"{first(address)}/pixels"):
        headers = ask(address, path, Origin="http://another.example")[2]
        policy = dict(each.split(maxsplit=1) for each in headers["Content-Security-Policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert (headers["Cache-Control"], headers["Cross-Origin-Resource-Policy"]) == ("no-store", "same-origin")
        assert "Access-Control-Allow-Origin" not in headers


@pytest.mark.parametrize(("kind", "megabytes"), [("photo", 200), ("hints", 20)])
def test_the_server_has_its_own_limit_on_bytes(address, kind, megabytes):
    status, body, _ = ask(address, f"/paint/{kind}?name=a", "PUT", [bytes(10**6)] * megabytes + [b"0"])
    assert (status, b"a is too large" in body) == (400, True)


@pytest.mark.parametrize(
    ("box", "size"), [([0, 0, 513, 512], [9, 9]), ([0, 0, 8, 8], [10**5, 10**5]), ([0, 0, 8, 8], [0, 8])]
)
def test_a_preview_is_no_larger_than_its_part_of_the_photograph(address, box, size):
    body = json.dumps({"hints": [], "box": box, "size": size})
    assert ask(address, f"{first(address)}/preview", "POST", body, **{"Content-Type": "application/json"})[0] == 400
