import pytest

from slatepace.files.log import open_topic
from slatepace.schemas.match import Condition
from slatepace.state.catalogue import Catalogue

CATALOGUES = {
    "items.csv": "item_id,Shop Name\na,east\nb,west\n",
    "items.jsonl": '{"item_id": "a", "shopName": "east"}\n{"item_id": "b", "shopName": "west"}',
}


@pytest.mark.parametrize("file", CATALOGUES)
@pytest.mark.parametrize("name", ["Shop Name", "shop_name", "shopName"])
def test_a_rule_finds_an_own_field_however_its_name_is_spelled(save, mapping, file, name):
    catalogue = Catalogue()
    for item in open_topic("items", save(CATALOGUES[file], file), mapping()):
        catalogue.put(item)
    assert catalogue.matching({name: Condition.model_validate("west")}, 0).tolist() == [False, True, False]
