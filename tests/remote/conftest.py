from servers import s3, s3_endpoint, web  # noqa: F401
