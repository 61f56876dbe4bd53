"""PySubtrans translates four subtitles, and the translated file is then shown."""

from pathlib import Path

from PySubtrans import SaveSettings, init_options, init_subtitles, init_translator

LINES = ["All aboard!", "Is this the boat to Port Selm?", "It leaves at noon.", "Then we have time for tea."]

cues = [
    f"{n}\n00:00:{n * 3:02},000 --> 00:00:{n * 3 + 2:02},000\n{line}\n" for n, line in enumerate(LINES, 1)
]
Path("film.srt").write_text("\n".join(cues))
options = init_options(provider="OpenAI", model="gpt-5-mini", prompt="Translate these subtitles into Spanish")
subtitles = init_subtitles("film.srt", options=options)
init_translator(options).TranslateSubtitles(subtitles)
subtitles.SaveTranslation("film.es.srt", save_settings=SaveSettings(options))
print(Path("film.es.srt").read_text())
