def test_empty_objects_upload_without_waiting_for_100_continue(minio):
    sent = []

    def record(request, **_):
        sent.append(request.headers)

    minio.client.meta.events.register("before-send.s3.PutObject", record)
    objects = {"empty": b"", "a b+c": b"text", "also/empty": b""}
    bucket = minio.bucket(objects)
    minio.client.meta.events.unregister("before-send.s3.PutObject", record)

    assert ["Expect" in headers for headers in sent] == [False] * 3
    for key, body in objects.items():
        assert minio.client.get_object(Bucket=bucket, Key=key)["Body"].read() == body
