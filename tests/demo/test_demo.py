import pytest


def test_the_demo_recognises_photos_and_moves_the_cut(cli, resnet, tmp_path, check_page):
    finished = cli("demo", "--report", tmp_path / "demo.html")
    assert finished.status == 0
    lines = {line.split()[0]: line for line in finished.out.splitlines() if line.strip()}
    assert "cat" in lines["chelsea.png"]
    assert "espresso" in lines["coffee.png"]
    assert "(13, 13)" in lines["adaptive's"]
    assert "(0, " in lines["adaptive's"]
    assert float(lines["always-offload"].split()[2]) > 0  # the outage left frames to the device
    assert "emulated" in finished.err
    assert "always-offload" in check_page(tmp_path / "demo.html")


def test_without_the_hub_it_shows_how_to_use_ones_own_model(cli, tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def refuse(*_, **__):
        raise ConnectionError

    monkeypatch.setenv("TIERCUT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(hub, "hf_hub_download", refuse)
    finished = cli("demo", "--report", tmp_path / "demo.html")
    assert finished.status == 2
    assert "tiercut run MODEL.onnx" in finished.err
