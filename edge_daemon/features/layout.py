"""Shapes and constants that training and inference must agree on."""

Box = tuple[int, int, int, int]  # x, y, width, height

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

TILE = 64  # side of a tile of native pixels
RESIDUAL_LIMITS = (3.0, 24.0)  # grey levels at which the two copies of a tile's residual reach half their range
DETAIL_LAYERS = ((16, 1), (32, 2), (48, 1), (64, 2), (96, 1), (96, 1))  # (width, stride) of unpadded 3x3 convolutions
TILES = 4  # tiles an image
SCENE_SIDE = 176  # of the centre square that the trunk sees
PRIOR_SIDE = 64  # of the crop from which the edge engine takes the physical values
CENTRE_FROM = 5  # the trunk's first map whose centre is pooled too: layer2's
FACE_SIDE, FACE_MARGIN = 128, 0.075  # the face network's view
PICTURE_SIDE = 224  # the whole picture is shrunk to the area of a square of this side
