import hashlib
import hmac
import os

import numpy as np
import pytest
from scipy.stats import chisquare

import rdfs

KEY = rdfs.Key(bytes(range(32)))


def test_the_documented_vector():
    assert KEY.select(5, 1728) == [142, 593, 866, 1383, 1637]


def test_selection_follows_the_documented_bytes():
    def tag(index):
        message = b"rdfs/select/1" + bytes([0, 0, index // 256, index % 256])
        return hmac.new(KEY.secret, message, hashlib.sha256).hexdigest()

    chosen = KEY.select(30, 600)
    assert max(map(tag, chosen)) < min(tag(i) for i in range(600) if i not in chosen)
    assert len({*chosen}) == 30


def test_every_feature_is_equally_likely():
    picks = [i for number in range(500) for i in rdfs.Key.throwaway(0, number).select(5, 40)]
    assert chisquare(np.bincount(picks)).pvalue > 0.001


def test_a_key_file_is_private_and_never_replaced_unasked(tmp_path):
    path = tmp_path / "a.key"
    KEY.save(path)
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(rdfs.UsageError, match="--force"):
        rdfs.Key.generate().save(path)
    assert rdfs.Key.load(path) == KEY
    assert list(tmp_path.iterdir()) == [path]


def test_a_key_file_survives_a_windows_editor(tmp_path):
    (tmp_path / "a.key").write_bytes(f"\ufeffrdfs-key-1:{KEY.secret.hex().upper()} \r\n".encode())
    assert rdfs.Key.load(tmp_path / "a.key") == KEY


def test_the_secret_reaches_no_repr_and_no_error(tmp_path):
    assert repr(KEY) == str(KEY) == "Key(<secret>)"
    (tmp_path / "a.key").write_text(f"rdfs-key-1:{KEY.secret.hex()[:-1]}")
    with pytest.raises(rdfs.InputError, match="not a key") as caught:
        rdfs.Key.load(tmp_path / "a.key")
    assert KEY.secret.hex()[:16] not in str(caught.value)
