"""A GIF or MP4 file, written frame by frame, and whole or not at all."""

import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from imageio_ffmpeg import get_ffmpeg_exe  # type: ignore[import-untyped]
from PIL import Image, ImageOps

from marl_rllib.errors import InputError
from marl_rllib.files import require_room
from marl_rllib.storage import is_uri

_LEAST_SIDE = 256  # a smaller picture is enlarged by a whole factor
_ENCODING = {
    # Players want yuv420p, whose sides are even.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -crf 20 "
    "-pix_fmt yuv420p -movflags +faststart video.mp4",
    # A GIF's palette depends on all the frames, so they wait on disk, losslessly.
    ".gif": "-c:v libx264rgb -preset ultrafast -qp 0 frames.nut",
}
_GIF_PASSES = (
    "-i frames.nut -vf palettegen palette.png",
    "-i frames.nut -i palette.png -lavfi paletteuse=dither=none:diff_mode=rectangle video.gif",
)


class Video:
    """Frames go straight to ffmpeg. The file appears if the `with` block ends with no error."""

    def __init__(self, out: str) -> None:
        self.path = Path(out).expanduser()
        self._suffix = self.path.suffix.lower()
        if self._suffix not in _ENCODING or is_uri(out):
            raise InputError(f"--out {out}: should be a local file that ends in .gif or .mp4.")
        self.fps: float = 10  # may be set until the first frame
        self.frames, self.size = 0, (0, 0)
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        try:
            if self.path.is_dir():
                raise InputError(f"--out {self.path}: it is a folder.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(".partial", ".video-", self.path.parent)
        except OSError as error:
            raise InputError(f"--out {self.path}: it cannot be written: {error}") from None
        self._scratch = Path(self._closing.enter_context(scratch))
        return self

    def add(self, picture: Image.Image) -> None:
        """Takes RGB. The first picture sets the size, and later ones are fitted into it."""
        if (factor := -(-_LEAST_SIDE // max(picture.size))) > 1:
            larger = picture.width * factor, picture.height * factor
            picture = picture.resize(larger, Image.Resampling.NEAREST)
        if not self.frames:
            self.size = width, height = picture.size
            source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -"
            self._encoder = self._start(f"{source} {_ENCODING[self._suffix]}")
        if picture.size != self.size:
            picture = ImageOps.pad(picture, self.size)
        self._last = picture.tobytes()
        self._write(1)

    def hold(self, seconds: float) -> None:
        """Stays on the last picture, if there is one."""
        if self.frames:
            self._write(max(1, round(seconds * self.fps)))

    def __exit__(self, failure: object, *_: object) -> None:
        with self._closing:
            if failure is None:
                self._finish(self._encoder)
                if self._suffix == ".gif":
                    for arguments in _GIF_PASSES:
                        self._finish(self._start(arguments))
                (self._scratch / f"video{self._suffix}").replace(self.path)

    def _write(self, times: int) -> None:
        assert self._encoder.stdin
        try:
            for _ in range(times):
                self._encoder.stdin.write(self._last)
        except BrokenPipeError:
            self._finish(self._encoder)  # which says why
            raise
        self.frames += times

    def _start(self, arguments: str) -> subprocess.Popen[bytes]:
        """It works inside the scratch folder, so that ffmpeg never interprets a user's path."""
        try:
            command = [get_ffmpeg_exe(), "-loglevel", "error", *arguments.split()]
            with (self._scratch / "log").open("wb") as log:
                process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=self._scratch
                )
        except (OSError, RuntimeError) as error:
            raise InputError(f"ffmpeg cannot be started: {error}") from None
        self._closing.callback(_stop, process)
        return process

    def _finish(self, process: subprocess.Popen[bytes]) -> None:
        process.communicate()
        if process.returncode:
            require_room(self._scratch, 1 << 20)  # on a full disk, its log is empty
            said = (self._scratch / "log").read_text(errors="replace").strip()[-500:]
            raise InputError(
                f"--out {self.path}: ffmpeg ended with status {process.returncode}. {said}"
            )


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    with suppress(BrokenPipeError):
        assert process.stdin
        process.stdin.close()
