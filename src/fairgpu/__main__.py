"""The `fairgpu` command. It starts here so that an older Python gets an explanation without a traceback."""


def main() -> None:
    try:
        from fairgpu import cli
    except ImportError as error:
        raise SystemExit(str(error)) from None
    cli.main()


if __name__ == "__main__":
    main()
