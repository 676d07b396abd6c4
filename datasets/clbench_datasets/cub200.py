"""Caltech-UCSD Birds-200-2011 (Wah et al., 2011)."""

import re
from collections.abc import Iterable, Iterator

from clbench import UsageError
from clbench.data import Copy, Download, Entry, Example, OtherDataset, Prepared
from clbench_datasets.photographs import Photographs, PhotographSplit

# In the order of the official numbers, and spelled as the official folders are.
_SPECIES = """
    Black_footed_Albatross Laysan_Albatross Sooty_Albatross Groove_billed_Ani Crested_Auklet
    Least_Auklet Parakeet_Auklet Rhinoceros_Auklet Brewer_Blackbird Red_winged_Blackbird
    Rusty_Blackbird Yellow_headed_Blackbird Bobolink Indigo_Bunting Lazuli_Bunting Painted_Bunting
    Cardinal Spotted_Catbird Gray_Catbird Yellow_breasted_Chat Eastern_Towhee Chuck_will_Widow
    Brandt_Cormorant Red_faced_Cormorant Pelagic_Cormorant Bronzed_Cowbird Shiny_Cowbird
    Brown_Creeper American_Crow Fish_Crow Black_billed_Cuckoo Mangrove_Cuckoo Yellow_billed_Cuckoo
    Gray_crowned_Rosy_Finch Purple_Finch Northern_Flicker Acadian_Flycatcher
    Great_Crested_Flycatcher Least_Flycatcher Olive_sided_Flycatcher Scissor_tailed_Flycatcher
    Vermilion_Flycatcher Yellow_bellied_Flycatcher Frigatebird Northern_Fulmar Gadwall
    American_Goldfinch European_Goldfinch Boat_tailed_Grackle Eared_Grebe Horned_Grebe
    Pied_billed_Grebe Western_Grebe Blue_Grosbeak Evening_Grosbeak Pine_Grosbeak
    Rose_breasted_Grosbeak Pigeon_Guillemot California_Gull Glaucous_winged_Gull Heermann_Gull
    Herring_Gull Ivory_Gull Ring_billed_Gull Slaty_backed_Gull Western_Gull Anna_Hummingbird
    Ruby_throated_Hummingbird Rufous_Hummingbird Green_Violetear Long_tailed_Jaeger Pomarine_Jaeger
    Blue_Jay Florida_Jay Green_Jay Dark_eyed_Junco Tropical_Kingbird Gray_Kingbird Belted_Kingfisher
    Green_Kingfisher Pied_Kingfisher Ringed_Kingfisher White_breasted_Kingfisher
    Red_legged_Kittiwake Horned_Lark Pacific_Loon Mallard Western_Meadowlark Hooded_Merganser
    Red_breasted_Merganser Mockingbird Nighthawk Clark_Nutcracker White_breasted_Nuthatch
    Baltimore_Oriole Hooded_Oriole Orchard_Oriole Scott_Oriole Ovenbird Brown_Pelican White_Pelican
    Western_Wood_Pewee Sayornis American_Pipit Whip_poor_Will Horned_Puffin Common_Raven
    White_necked_Raven American_Redstart Geococcyx Loggerhead_Shrike Great_Grey_Shrike Baird_Sparrow
    Black_throated_Sparrow Brewer_Sparrow Chipping_Sparrow Clay_colored_Sparrow House_Sparrow
    Field_Sparrow Fox_Sparrow Grasshopper_Sparrow Harris_Sparrow Henslow_Sparrow Le_Conte_Sparrow
    Lincoln_Sparrow Nelson_Sharp_tailed_Sparrow Savannah_Sparrow Seaside_Sparrow Song_Sparrow
    Tree_Sparrow Vesper_Sparrow White_crowned_Sparrow White_throated_Sparrow Cape_Glossy_Starling
    Bank_Swallow Barn_Swallow Cliff_Swallow Tree_Swallow Scarlet_Tanager Summer_Tanager Artic_Tern
    Black_Tern Caspian_Tern Common_Tern Elegant_Tern Forsters_Tern Least_Tern Green_tailed_Towhee
    Brown_Thrasher Sage_Thrasher Black_capped_Vireo Blue_headed_Vireo Philadelphia_Vireo
    Red_eyed_Vireo Warbling_Vireo White_eyed_Vireo Yellow_throated_Vireo Bay_breasted_Warbler
    Black_and_white_Warbler Black_throated_Blue_Warbler Blue_winged_Warbler Canada_Warbler
    Cape_May_Warbler Cerulean_Warbler Chestnut_sided_Warbler Golden_winged_Warbler Hooded_Warbler
    Kentucky_Warbler Magnolia_Warbler Mourning_Warbler Myrtle_Warbler Nashville_Warbler
    Orange_crowned_Warbler Palm_Warbler Pine_Warbler Prairie_Warbler Prothonotary_Warbler
    Swainson_Warbler Tennessee_Warbler Wilson_Warbler Worm_eating_Warbler Yellow_Warbler
    Northern_Waterthrush Louisiana_Waterthrush Bohemian_Waxwing Cedar_Waxwing
    American_Three_toed_Woodpecker Pileated_Woodpecker Red_bellied_Woodpecker
    Red_cockaded_Woodpecker Red_headed_Woodpecker Downy_Woodpecker Bewick_Wren Cactus_Wren
    Carolina_Wren House_Wren Marsh_Wren Rock_Wren Winter_Wren Common_Yellowthroat
"""
_SPLITS_BY_SIZES = {
    (5_994, 5_794): "the official split",
    (9_430, 2_358): "RevisitingCIL's split, which is not the official one",
}
_SPLITS_BY_FLAG = {"1": "train", "0": "test"}


class Cub200Source(Photographs):
    name, title = "cub200", "CUB-200"
    class_names = tuple(_SPECIES.split())
    total = 11_788
    downloads = (
        Download(
            "CUB_200_2011.tgz",
            "md5:97eceeb196236b17998738112f37df78",
            ("https://data.caltech.edu/records/65de6-vp158/files/",),
        ),
    )
    advice = (
        "clbench reads CUB_200_2011, packed or not, with images/, images.txt and "
        "train_test_split.txt. It also reads {train,test}/SPECIES/ folders and Parquet files."
    )

    def find(self, folder: Entry) -> Copy | None:
        copy = self._official(folder) or super().find(folder)
        return copy and {split: self._by_species(examples) for split, examples in copy.items()}

    def is_class(self, name: str) -> bool:
        return super().is_class(_without_number(name))

    def describe_split(self, data: Prepared) -> str:
        sizes = len(data.train.labels), len(data.test.labels)
        known = _SPLITS_BY_SIZES.get(sizes, "neither the official split nor RevisitingCIL's")
        return f"the copy's own, with the sizes of {known}."

    def _official(self, folder: Entry) -> Copy | None:
        images = folder.folder("images")
        if not (images and any(self.is_class(species.name) for species in images.folders)):
            return None
        if not folder.file("images.txt", "train_test_split.txt"):
            return None
        paths = _by_image_id(folder.require("images.txt"))
        flags = _by_image_id(split_list := folder.require("train_test_split.txt"))
        files: dict[str, list[tuple[str, Entry]]] = {"train": [], "test": []}
        for image_id, path in paths.items():
            if flags.get(image_id) not in _SPLITS_BY_FLAG:
                raise UsageError(f"{split_list} gives neither 0 nor 1 for image {image_id}.")
            files[_SPLITS_BY_FLAG[flags[image_id]]].append(_listed_image(images, path))
        return {split: self.images(listed) for split, listed in files.items()}

    def _by_species(self, examples: Iterable[Example]) -> Iterator[Example]:
        for count, (key, pixels) in enumerate(examples, 1):
            # Many datasets' Parquet files have the same columns, and would fill the disk.
            if count > self.total:
                raise OtherDataset(f"it has more than {self.total:,} images.")
            yield _without_number(key) if isinstance(key, str) else key, pixels


def _without_number(name: str) -> str:
    """`087.Mallard` is `Mallard`."""
    return re.sub(r"^[0-9]+[._ -]", "", name)


def _by_image_id(file: Entry) -> dict[int, str]:
    """The lines of an official list, each of which is an image's id and one value."""
    with file.open() as stream:
        lines = stream.read().decode("utf-8-sig").splitlines()
    values: dict[int, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        row = re.fullmatch(r"([0-9]{1,9})\s+(.+)", line)
        if not row:
            raise UsageError(f"line {number} of {file} is not an image's id and a value.")
        if int(row[1]) in values:
            raise UsageError(f"line {number} of {file} repeats the id {row[1]}.")
        values[int(row[1])] = row[2]
    return values


def _listed_image(images: Entry, path: str) -> tuple[str, Entry]:
    species, _, name = path.replace("\\", "/").partition("/")
    folder = images.folder(species)
    file = folder.file(name) if folder else None
    if not file:
        raise UsageError(f"{images} lacks {path}, which images.txt lists.")
    return species, file


class Cub200(PhotographSplit):
    """CUB-200-2011: 10 tasks of 20 species of birds at 256×256, in the copy's own split."""

    aliases = ("CUB", "CUB-200-2011")
    sources = (Cub200Source(),)
