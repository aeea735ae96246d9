"""The references of a study's report. Only those that its methods cite are listed."""

from collections.abc import Iterable

REFERENCES = {
    "Chow et al. 1988": (
        "Chow, V. T., Maidment, D. R., and Mays, L. W. (1988). Applied Hydrology. McGraw-Hill."
    ),
    "Clark 1945": (
        "Clark, C. O. (1945). Storage and the unit hydrograph. Transactions of the American Society of Civil "
        "Engineers, 110, 1419–1446."
    ),
    "Coles 2001": "Coles, S. (2001). An Introduction to Statistical Modeling of Extreme Values. Springer.",
    "Dai and Ushijima-Mwesigwa 2025": (
        "Dai, T.-Y., and Ushijima-Mwesigwa, H. (2025). PrecipDiff: Leveraging image diffusion models to "
        "enhance satellite-based precipitation observations. arXiv:2501.07447."
    ),
    "England et al. 2019": (
        "England, J. F., Jr., et al. (2019). Guidelines for determining flood flow frequency: Bulletin 17C. "
        "U.S. Geological Survey Techniques and Methods 4-B5."
    ),
    "Hershfield 1961": (
        "Hershfield, D. M. (1961). Rainfall Frequency Atlas of the United States. U.S. Weather Bureau "
        "Technical Paper 40."
    ),
    "NOAA Atlas 14": (
        "NOAA Atlas 14: Precipitation-Frequency Atlas of the United States. National Weather Service, "
        "Hydrometeorological Design Studies Center."
    ),
    "NRCS NEH 630": (
        "NRCS NEH 630: National Engineering Handbook, Part 630, Hydrology, chapters 4, 10 and 16. U.S. "
        "Department of Agriculture, Natural Resources Conservation Service."
    ),
    "Snyder 1938": (
        "Snyder, F. F. (1938). Synthetic unit-graphs. Transactions, American Geophysical Union, 19, 447–454."
    ),
    "Tsao et al. 2026": (
        "Tsao, Veveakis and Zaniolo (2026). Generated storm lifecycles fill the rare-event tail of short "
        "rainfall records. arXiv:2610.41365."
    ),
    "USACE HEC-HMS": (
        "USACE HEC-HMS: Hydrologic Modeling System Technical Reference Manual. U.S. Army Corps of Engineers, "
        "Hydrologic Engineering Center."
    ),
    "Wright et al. 2017": (
        "Wright, D. B., Mantilla, R., and Peters-Lidard, C. D. (2017). A remote sensing-based tool for "
        "assessing rainfall-driven hazards. Environmental Modelling & Software, 90, 34–54."
    ),
}


def list_cited_references(sentences: Iterable[str]) -> list[str]:
    text = " ".join(sentences)
    return [reference for citation, reference in REFERENCES.items() if citation in text]
