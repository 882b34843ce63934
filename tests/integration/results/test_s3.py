"""A store on S3, served by moto on loopback."""

import xarray as xr

from stepgrid import evaluate, open_items, open_results


def test_a_store_on_s3_resumes_and_reads_back(run, quiz, monkeypatch):
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        access = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setitem(
            fsspec.config.conf, "s3", access | {"client_kwargs": {"region_name": "eu-west-1"}}
        )
        fsspec.filesystem("s3").mkdir("bucket")
        evaluate(run[:2], quiz, "s3://bucket/results", log_samples=True)
        dataset = evaluate(run, quiz, "s3://bucket/results")
        xr.testing.assert_identical(open_results("s3://bucket/results"), dataset)
        assert len(open_items("s3://bucket/results")) == 18
        assert len(fsspec.filesystem("s3").glob("bucket/results/_store/records/*/[0-9]*")) == 3
    finally:
        server.stop()
