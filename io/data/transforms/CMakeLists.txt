tutti_folder(transforms ALL_HOT)
