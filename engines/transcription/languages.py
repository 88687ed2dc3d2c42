"""The languages that Whisper has tokens for."""

import re

_LISTED = """
    af:afrikaans am:amharic ar:arabic as:assamese az:azerbaijani ba:bashkir be:belarusian
    bg:bulgarian bn:bengali bo:tibetan br:breton bs:bosnian ca:catalan cs:czech cy:welsh
    da:danish de:german el:greek en:english es:spanish et:estonian eu:basque fa:persian
    fi:finnish fo:faroese fr:french gl:galician gu:gujarati ha:hausa haw:hawaiian he:hebrew
    hi:hindi hr:croatian ht:haitian_creole hu:hungarian hy:armenian id:indonesian is:icelandic
    it:italian ja:japanese jw:javanese ka:georgian kk:kazakh km:khmer kn:kannada ko:korean
    la:latin lb:luxembourgish ln:lingala lo:lao lt:lithuanian lv:latvian mg:malagasy mi:maori
    mk:macedonian ml:malayalam mn:mongolian mr:marathi ms:malay mt:maltese my:myanmar ne:nepali
    nl:dutch nn:nynorsk no:norwegian oc:occitan pa:punjabi pl:polish ps:pashto pt:portuguese
    ro:romanian ru:russian sa:sanskrit sd:sindhi si:sinhala sk:slovak sl:slovenian sn:shona
    so:somali sq:albanian sr:serbian su:sundanese sv:swedish sw:swahili ta:tamil te:telugu
    tg:tajik th:thai tk:turkmen tl:tagalog tr:turkish tt:tatar uk:ukrainian ur:urdu uz:uzbek
    vi:vietnamese yi:yiddish yo:yoruba yue:cantonese zh:chinese
"""
NAMES = dict(entry.replace("_", " ").split(":") for entry in _LISTED.split())
"""By code."""
WITHOUT_SPACES = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh"})
_OTHER_CODES = {"nb": "no", "jv": "jw", "fil": "tl", "iw": "he", "cmn": "zh"}
_CODES = {name: code for code, name in NAMES.items()} | _OTHER_CODES


def code_of(spelled: str) -> str:
    """From a code, a locale such as en-US, or an English name. It may be none of `NAMES`."""
    own = re.split("[-_]", spelled.strip().lower())[0]
    return _CODES.get(own, own)
