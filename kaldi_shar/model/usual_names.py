"""The names that corpora usually give to the key, the audio, the text and so on."""

# For each role, the names that its column usually has, best first, in lower case.
_USUAL = {
    "key": "key id utt_id uttid utterance_id utt audio_id",
    "audio": "audio_filepath audio_file audio_path audio wav wav_path wav_filename wav_file file_name filename "
    "file_path filepath path file recording",
    "text": "text sentence transcript transcription txt wrd words normalized_text",
    "speaker": "speaker speaker_id spk_id spk client_id speaker_name",
    "language": "language lang locale",
    "gender": "gender sex",
    "channel": "channel channel_id chan channel_selector",
    "duration": "duration",
    "start": "offset start start_time begin",
    "end": "end end_time stop",
}
USUAL_NAMES = {role: names.split() for role, names in _USUAL.items()}
