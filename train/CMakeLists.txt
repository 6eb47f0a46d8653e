tutti_folder(train LIBRARIES nlohmann_json::nlohmann_json)
