"""BibTeX entries for the references that methods and metrics carry, as "Authors (year), Title, Venue"."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from xai_widgets.export.markup import latex_text

FIRST_LINE = "% Written by xai-widgets, and written again whenever its table is saved."
_ADVICE = "% Every table's file has the same entries, so list only one in your bibliography."
_REFERENCE = re.compile(r"(?P<authors>.+?) \((?P<year>\d{4})\), (?P<title>.+), (?P<venue>[^,]+)")
_AUTHORS = {
    "abnar2020": "Samira Abnar, Willem Zuidema",
    "blucher2024": r"Stefan Bl{\"u}cher, Johanna Vielhaben, Nils Strodthoff",
    "chalasani2020": "Prasad Chalasani, Jiefeng Chen, Amrita Roy Chowdhury, Xi Wu, Somesh Jha",
    "chattopadhay2018": "Aditya Chattopadhay, Anirban Sarkar, Prantik Howlader, Vineeth N. Balasubramanian",
    "chefer2021": "Hila Chefer, Shir Gur, Lior Wolf",
    "draelos2020": "Rachel Lea Draelos, Lawrence Carin",
    "jiang2021": "Peng-Tao Jiang, Chang-Bin Zhang, Qibin Hou, Ming-Ming Cheng, Yunchao Wei",
    "mehri2025": "Faridoun Mehri, Mahdieh Soleymani Baghshah, Mohammad Taher Pilehvar",
    "petsiuk2018": "Vitali Petsiuk, Abir Das, Kate Saenko",
    "rong2022": "Yao Rong, Tobias Leemann, Vadim Borisov, Gjergji Kasneci, Enkelejda Kasneci",
    "selvaraju2017": "Ramprasaath R. Selvaraju, Michael Cogswell, Abhishek Das, Ramakrishna Vedantam, Devi Parikh, "
    "Dhruv Batra",
    "shrikumar2016": "Avanti Shrikumar, Peyton Greenside, Anna Shcherbina, Anshul Kundaje",
    "simonyan2014": "Karen Simonyan, Andrea Vedaldi, Andrew Zisserman",
    "smilkov2017": r"Daniel Smilkov, Nikhil Thorat, Been Kim, Fernanda Vi{\'e}gas, Martin Wattenberg",
    "springenberg2015": "Jost Tobias Springenberg, Alexey Dosovitskiy, Thomas Brox, Martin Riedmiller",
    "sundararajan2017": "Mukund Sundararajan, Ankur Taly, Qiqi Yan",
    "yeh2019": "Chih-Kuan Yeh, Cheng-Yu Hsieh, Arun Sai Suggala, David I. Inouye, Pradeep Ravikumar",
    "zeiler2014": "Matthew D. Zeiler, Rob Fergus",
    "zhang2016": "Jianming Zhang, Zhe Lin, Jonathan Brandt, Xiaohui Shen, Stan Sclaroff",
}
_PAGES = {
    "abnar2020": "4190--4197",
    "chalasani2020": "1383--1391",
    "chattopadhay2018": "839--847",
    "jiang2021": "5875--5888",
    "mehri2025": "67--78",
    "rong2022": "18770--18795",
    "selvaraju2017": "618--626",
    "sundararajan2017": "3319--3328",
    "yeh2019": "10965--10976",
    "zeiler2014": "818--833",
}
_VOLUMES = {"jiang2021": "30"}
_JOURNALS = {"TIP": "IEEE Transactions on Image Processing", "TMLR": "Transactions on Machine Learning Research"}


def key_of(reference: str) -> str:
    """A reference's key. It has a prefix, since BibTeX stops at a key that the author's own file has too."""
    surname = unicodedata.normalize("NFKD", reference.split()[0].lower())
    return f"xai:{re.sub('[^a-z]', '', surname)}{''.join(re.findall(r'[(]([0-9]{4})[)]', reference)[:1])}"


def _entry(reference: str) -> str:
    key, kind, fields = key_of(reference), "misc", {"note": latex_text(reference)}
    if parts := _REFERENCE.fullmatch(reference):
        work = key.removeprefix("xai:")
        authors = _AUTHORS.get(work, latex_text(parts["authors"]).replace("et al.", "and others"))
        venue = parts["venue"].replace("arXiv:", "arXiv preprint arXiv:")
        is_article = venue in _JOURNALS or venue.startswith("arXiv")
        kind = "article" if is_article else "inproceedings"
        fields = {
            "author": authors.replace(", ", " and "),
            # Braces keep the capitals of such names as Grad-CAM.
            "title": re.sub(r"[\w+-]*[A-Z]{2}[\w+-]*|\w+[a-z][A-Z]\w+", r"{\g<0>}", latex_text(parts["title"])),
            "journal" if is_article else "booktitle": latex_text(_JOURNALS.get(venue, venue)),
            "year": parts["year"],
        }
        fields |= {name: known[work] for name, known in (("volume", _VOLUMES), ("pages", _PAGES)) if work in known}
    return "".join([f"@{kind}{{{key},\n", *(f"  {name} = {{{text}}},\n" for name, text in fields.items()), "}\n"])


def bibliography(references: Iterable[str]) -> bytes:
    entries = {key_of(reference): _entry(reference) for reference in sorted(references)}
    return "\n".join([FIRST_LINE, _ADVICE + "\n", *entries.values()]).encode()
