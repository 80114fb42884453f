"""Synonyms and base forms, from nltk's WordNet reader without its start-up work."""

import re
from functools import cache

from nltk.corpus.reader.wordnet import WordNetCorpusReader

from pipeline_lib.data.wordnet import PARTS_OF_SPEECH, read_records


class Thesaurus(WordNetCorpusReader):
    """nltk's look-up and morphology, over records that are parsed only when a word asks for them.

    The stock reader parses every index, maps all senses to WordNet 3.0, and builds each synset with all its relations.
    """

    def __init__(self, location: str | None) -> None:
        self._lemma_pos_offset_map = _Index(location)
        self._exception_map = {
            pos: {form: bases for form, *bases in map(str.split, read_records(location, f"{part}.exc"))}
            for pos, part in PARTS_OF_SPEECH.items()
        }
        self._records = {pos: _by_first_word(location, f"data.{part}") for pos, part in PARTS_OF_SPEECH.items()}
        self.synonyms = cache(self._synonyms)

    def synset_from_pos_and_offset(self, pos: str, offset: str) -> list[str]:
        """Only the synset's lemma names."""
        _, _, _, count, *rest = self._records[pos][offset].split(" ")
        return [name.partition("(")[0] for name in rest[: 2 * int(count, 16) : 2]]

    def base_forms(self, word: str) -> set[str]:
        return {word, *(form for pos in PARTS_OF_SPEECH for form in self._morphy(word, pos))}

    def _synonyms(self, word: str) -> tuple[str, ...]:
        """Of a lower-case word, as EDA spells them; sorted, so that a draw does not depend on the hash seed."""
        names = {name.lower() for synset in self.synsets(word) for name in synset}
        spelt = {" ".join(re.sub("[^a-z ]", "", re.sub("[_-]", " ", name)).split()) for name in names}
        return tuple(sorted(spelt - {word, ""}))


class _Index:
    """For each lemma, its synsets' offsets by part of speech."""

    def __init__(self, location: str | None) -> None:
        self._records = {pos: _by_first_word(location, f"index.{part}") for pos, part in PARTS_OF_SPEECH.items()}

    def __contains__(self, lemma: str) -> bool:
        return any(lemma in records for records in self._records.values())

    def __getitem__(self, lemma: str) -> dict[str, list[str]]:
        entries = {pos: records[lemma].split() for pos, records in self._records.items() if lemma in records}
        return {pos: entry[-int(entry[2]) :] for pos, entry in entries.items()}


def _by_first_word(location: str | None, name: str) -> dict[str, str]:
    return {record[: record.index(" ")]: record for record in read_records(location, name)}
